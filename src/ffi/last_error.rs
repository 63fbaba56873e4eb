//! The message of this thread's last failure.

use std::cell::Cell;
use std::ffi::c_char;

use crate::text::character_start;

const MESSAGE_BYTES: usize = 4096;

thread_local! {
    // Plain bytes need no destructor, so they outlast those that call Weir as a thread exits.
    static LAST_ERROR: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.with(|message| message.as_ptr().cast_const().cast())
}

pub fn set_last_error(text: &[u8]) {
    let length = character_start(text, MESSAGE_BYTES - 1);
    let mut message = [0; MESSAGE_BYTES];
    message[..length].copy_from_slice(&text[..length]);
    LAST_ERROR.set(message);
}
