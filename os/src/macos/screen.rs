//! Screen lock, by notify(3), and sleep, by IOKit. Any process can post the former, which is
//! harmless: it can only lock.

use core_foundation::base::TCFType;
use core_foundation::runloop::{
    CFRunLoop, CFRunLoopSource, CFRunLoopSourceRef, kCFRunLoopDefaultMode,
};
use std::ffi::{OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicIsize, AtomicU32, Ordering};
use std::{ptr, thread};
use tokio::sync::Notify;

// From IOKit's IOMessage.h.
const CAN_SYSTEM_SLEEP: u32 = 0xe000_0270;
const SYSTEM_WILL_SLEEP: u32 = 0xe000_0280;

static LOCKED: Notify = Notify::const_new();
static SLEEPING: Notify = Notify::const_new();
static POWER: AtomicU32 = AtomicU32::new(0);
/// The notification of the sleep that waits for our word.
static WAITING: AtomicIsize = AtomicIsize::new(0);

unsafe extern "C" {
    fn notify_register_file_descriptor(
        name: *const c_char,
        fd: *mut c_int,
        flags: c_int,
        token: *mut c_int,
    ) -> u32;
}

#[link(name = "IOKit", kind = "framework")]
unsafe extern "C" {
    fn IORegisterForSystemPower(
        context: *mut c_void,
        port: *mut *mut c_void,
        callback: extern "C" fn(*mut c_void, u32, u32, *mut c_void),
        notifier: *mut u32,
    ) -> u32;
    fn IONotificationPortGetRunLoopSource(port: *mut c_void) -> CFRunLoopSourceRef;
    safe fn IOAllowPowerChange(connection: u32, notification: isize) -> c_int;
}

/// Calls `locked` at each screen lock or sleep, and holds a sleep up until `sleeping` is done.
/// `bus` means something on Linux only.
pub async fn watch(
    _bus: Option<&OsStr>,
    locked: impl Fn(),
    sleeping: impl AsyncFn(),
) -> io::Result<()> {
    let mut posts = screen_locks()?;
    thread::Builder::new().spawn(move || {
        while posts.read_exact(&mut [0; 4]).is_ok() {
            LOCKED.notify_one();
        }
    })?;
    // Last, because from here on every sleep waits for the loop below.
    thread::Builder::new().spawn(watch_sleep)?;
    loop {
        tokio::select! {
            () = LOCKED.notified() => locked(),
            () = SLEEPING.notified() => {
                let notification = WAITING.load(Ordering::SeqCst);
                locked();
                sleeping().await;
                allow(notification);
            }
        }
    }
}

/// Each post writes a four-byte token.
fn screen_locks() -> io::Result<File> {
    let name = c"com.apple.sessionagent.screenIsLocked";
    let (mut fd, mut token) = (-1, 0);
    // SAFETY: the name is a C string, and the others are places for one integer.
    if unsafe { notify_register_file_descriptor(name.as_ptr(), &mut fd, 0, &mut token) } != 0 {
        return Err(io::ErrorKind::NotConnected.into());
    }
    // SAFETY: only `notify_cancel` would close it, and we never cancel.
    Ok(unsafe { File::from_raw_fd(fd) })
}

fn watch_sleep() {
    let (mut port, mut notifier) = (ptr::null_mut(), 0);
    // SAFETY: both are places for one value, and the callback ignores its context.
    let power =
        unsafe { IORegisterForSystemPower(ptr::null_mut(), &mut port, on_power, &mut notifier) };
    if power == 0 {
        return;
    }
    POWER.store(power, Ordering::SeqCst);
    // SAFETY: the port has just been made, and is never destroyed.
    let source = unsafe { IONotificationPortGetRunLoopSource(port) };
    // SAFETY: the port owns the source, so we take a reference of our own.
    let source = unsafe { CFRunLoopSource::wrap_under_get_rule(source) };
    // SAFETY: it is a constant.
    CFRunLoop::get_current().add_source(&source, unsafe { kCFRunLoopDefaultMode });
    CFRunLoop::run_current();
}

extern "C" fn on_power(_: *mut c_void, _service: u32, message: u32, notification: *mut c_void) {
    match message {
        CAN_SYSTEM_SLEEP => allow(notification as isize),
        SYSTEM_WILL_SLEEP => {
            WAITING.store(notification as isize, Ordering::SeqCst);
            SLEEPING.notify_one();
        }
        _ => {}
    }
}

/// Without it, the system waits for 30 s.
fn allow(notification: isize) {
    IOAllowPowerChange(POWER.load(Ordering::SeqCst), notification);
}
