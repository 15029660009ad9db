//! Everything that only Linux or its C library has, each with a stand-in for other Unixes.
//! All the crate's `unsafe` is here, but for a few calls into OpenSSL.

pub use platform::*;

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod platform {
    use std::ffi::CStr;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::time::Duration;

    use nix::syslog::{Facility, LogFlags, openlog};
    use nix::unistd::{SysconfVar, sysconf};
    use socket2::{SockAddr, Socket};

    /// Asks for an event when urgent data comes.
    pub const URGENT: mio::Interest = mio::Interest::PRIORITY;

    /// A connection is born with the options that its listener has.
    pub const OPTIONS_ARE_INHERITED: bool = true;

    /// Accepts a connection that does not block, in one call.
    pub fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
        listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
    }

    /// Drops the connection when sent bytes stay unacknowledged, or unsendable, for `timeout`.
    pub fn set_delivery_timeout(socket: &Socket, timeout: Duration) -> io::Result<()> {
        socket.set_tcp_user_timeout(Some(timeout))
    }

    /// Has a socket count as full once this much waits in it that has not been sent yet.
    pub fn limit_unsent_bytes(socket: &Socket, bytes: u32) -> io::Result<()> {
        socket.set_tcp_notsent_lowat(bytes)
    }

    /// The bytes in a TCP socket's send queue, sent or not, that the peer has yet to acknowledge.
    /// For a Unix socket, the memory of those that the peer has yet to read.
    pub fn unacknowledged_bytes(socket: &impl AsRawFd) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the descriptor is open while `socket` is borrowed, and this request writes one
        // `c_int` through its argument, which points at one. A failure writes nothing.
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes as usize
    }

    /// The name, followed by the process id, under which lines go to the system's logger.
    pub fn set_syslog_ident(ident: &'static CStr) {
        _ = openlog(Some(ident), LogFlags::LOG_PID, Facility::LOG_USER);
    }

    pub fn resident_bytes() -> usize {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        statm
            .split(' ')
            .nth(1)
            .and_then(|pages| pages.parse().ok())
            .map_or(0, bytes_in_pages)
    }

    pub fn system_memory_bytes() -> usize {
        sysconf(SysconfVar::_PHYS_PAGES)
            .ok()
            .flatten()
            .map_or(0, bytes_in_pages)
    }

    fn bytes_in_pages(pages: libc::c_long) -> usize {
        pages as usize * sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(0) as usize
    }

    /// Keeps glibc's `free` from stalling. By default it puts off merging small blocks, then
    /// merges a million at once, and it returns and refetches the memory of each large message.
    pub fn tune_allocator() {
        #[cfg(target_env = "gnu")]
        for (parameter, value) in [
            (libc::M_MXFAST, 0),
            (libc::M_MMAP_THRESHOLD, 4 << 20),
            (libc::M_TRIM_THRESHOLD, 16 << 20),
            // A thread that looks a name up would reserve 64 MiB of address space for its own heap.
            (libc::M_ARENA_MAX, 1),
        ] {
            // SAFETY: it takes no pointer, and the server calls it before it has a second thread.
            unsafe { libc::mallopt(parameter, value) };
        }
    }

    /// Gives the kernel the free pages in the middle of the heap, which glibc would keep for good.
    pub fn release_free_memory() {
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes no pointer, locks the heap, and touches only memory that is free.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    pub const URGENT: mio::Interest = mio::Interest::READABLE;
    pub const OPTIONS_ARE_INHERITED: bool = false;

    pub fn accept(
        listener: &socket2::Socket,
    ) -> std::io::Result<(socket2::Socket, socket2::SockAddr)> {
        let (socket, remote) = listener.accept()?;
        socket.set_nonblocking(true)?;
        Ok((socket, remote))
    }

    pub fn set_delivery_timeout(
        _: &socket2::Socket,
        _: std::time::Duration,
    ) -> std::io::Result<()> {
        Ok(())
    }

    pub fn limit_unsent_bytes(_: &socket2::Socket, _: u32) -> std::io::Result<()> {
        Ok(())
    }

    pub fn unacknowledged_bytes(_: &impl std::os::fd::AsRawFd) -> usize {
        0
    }

    pub fn set_syslog_ident(_: &'static std::ffi::CStr) {}

    pub fn resident_bytes() -> usize {
        0
    }

    pub fn system_memory_bytes() -> usize {
        0
    }

    pub fn tune_allocator() {}

    pub fn release_free_memory() {}
}
