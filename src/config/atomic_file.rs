//! Replaces a file so that a reader, or a crash, finds the old contents or the new, never a mix.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

const BUFFER_BYTES: usize = 256 * 1024;

/// Gives the file at `path` these contents, durably.
///
/// It keeps its permissions and, where the process may, its owner and group. A new file is
/// readable by its owner alone. A symbolic link stays, and its target is replaced.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace(path, None, |file| file.write_all(contents))
}

/// The same with what `write` writes, but only its owner may read it, whoever could before.
pub fn replace_private_file(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    replace(path, Some(Permissions::from_mode(0o600)), write)
}

fn replace(
    path: &Path,
    permissions: Option<Permissions>,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let target = follow_links(path)?;
    let old = fs::metadata(&target).ok();
    let replaceable = old.as_ref().is_none_or(fs::Metadata::is_file);
    let dir = target.parent().filter(|_| replaceable);
    let dir = dir.ok_or_else(|| io::Error::other("not a regular file"))?;

    let new = NamedTempFile::new_in(dir)?;
    let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, new.as_file());
    write(&mut buffered)?;
    buffered.into_inner()?;
    if let Some(old) = old {
        // Only root may give a file away, but any member may choose the group.
        let _ = fchown(&new, None, Some(old.gid()));
        let _ = fchown(&new, Some(old.uid()), None);
        new.as_file()
            .set_permissions(permissions.unwrap_or(old.permissions()))?;
    }
    new.as_file().sync_all()?;
    new.persist(&target)?;
    File::open(dir)?.sync_all()
}

/// The absolute path of the file that writing to `path` would reach, even if it is missing.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        // A loop of links is a different error, so this recursion ends.
        Err(error) if error.kind() == ErrorKind::NotFound => match fs::read_link(path) {
            Ok(link) => follow_links(&path.with_file_name("").join(link)),
            Err(_) => path::absolute(path),
        },
        resolved => resolved,
    }
}
