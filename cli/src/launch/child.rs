//! Standing in for the program: its signals, its streams and its status.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::{io, mem, ptr};

use libc::{SIGCHLD, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, sigset_t};

/// All signals are blocked and waited for, but for those of job control, which stop a whole group.
pub struct Signals {
    held: sigset_t,
    inherited_mask: sigset_t,
    inherited_for_children: libc::sighandler_t,
}

impl Signals {
    pub fn hold() -> Self {
        // SAFETY: zeroes are valid sets, each call gets valid ones, and no handler is installed.
        unsafe {
            let (mut held, mut inherited_mask) = mem::zeroed();
            libc::sigfillset(&mut held);
            for signal in [SIGTSTP, SIGTTIN, SIGTTOU] {
                libc::sigdelset(&mut held, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut inherited_mask);
            Self {
                held,
                inherited_mask,
                // While it is ignored, a child leaves no status.
                inherited_for_children: libc::signal(SIGCHLD, libc::SIG_DFL),
            }
        }
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let (mask, for_children) = (self.inherited_mask, self.inherited_for_children);
        let parent = std::process::id();
        // SAFETY: the closure makes only system calls, with valid arguments.
        unsafe {
            command.pre_exec(move || {
                // SIGKILL cannot be forwarded, so the kernel is asked to.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                if libc::getppid() as u32 != parent {
                    libc::raise(libc::SIGKILL);
                }
                libc::signal(SIGCHLD, for_children);
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                Ok(())
            });
        }
        let child = command.spawn()?;
        let_go_of_streams();
        Ok(child)
    }

    pub fn forward_until_end(&self, mut child: Child) -> io::Result<ExitStatus> {
        let pid = child.id() as libc::pid_t;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            // SAFETY: a valid set, and zeroes are a valid `siginfo_t`, whose pid is a plain number.
            // The child has not been waited for, so its pid is still its own.
            unsafe {
                let mut info: libc::siginfo_t = mem::zeroed();
                let signal = libc::sigwaitinfo(&self.held, &mut info);
                let has_it_already = match info.si_code {
                    // The terminal signals the whole group.
                    libc::SI_KERNEL => matches!(signal, SIGINT | SIGQUIT | SIGWINCH),
                    _ => info.si_pid() == pid,
                };
                if signal > 0 && signal != SIGCHLD && !has_it_already {
                    libc::kill(pid, signal);
                }
            }
        }
    }
}

/// So that a pipe ends when the program closes it.
fn let_go_of_streams() {
    if let Ok(nothing) = File::options().read(true).write(true).open("/dev/null") {
        for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
            // SAFETY: both descriptors are open, and nothing here uses these two streams.
            unsafe { libc::dup2(nothing.as_raw_fd(), stream) };
        }
    }
}

/// Dies of the program's signal, if it had one, since a shell tells that from any exit code.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // SAFETY: zeroes are a valid set, and each call gets valid arguments.
    unsafe {
        // The only core worth having is the program's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
        let mut only = mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::raise(signal);
    }
    // A container's first process cannot signal itself.
    ExitCode::from(128 + signal as u8)
}
