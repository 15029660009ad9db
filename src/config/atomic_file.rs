//! Replaces a file so that a reader, or a crash, finds the old contents or the new, never a mix.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

/// Gives the file at `path` these contents, durably.
///
/// It keeps its permissions and, where the process may, its owner and group. A new file is
/// readable by its owner alone. A symbolic link stays, and its target is replaced.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let target = follow_links(path)?;
    let old = fs::metadata(&target).ok();
    let replaceable = old.as_ref().is_none_or(fs::Metadata::is_file);
    let dir = target.parent().filter(|_| replaceable);
    let dir = dir.ok_or_else(|| io::Error::other("not a regular file"))?;

    let mut new = NamedTempFile::new_in(dir)?;
    new.write_all(contents)?;
    if let Some(old) = old {
        // Only root may give a file away, but any member may choose the group.
        let _ = fchown(&new, None, Some(old.gid()));
        let _ = fchown(&new, Some(old.uid()), None);
        new.as_file().set_permissions(old.permissions())?;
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
