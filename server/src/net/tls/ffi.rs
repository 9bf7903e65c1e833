//! The two settings of an `SSL_CTX` that the `openssl` crate has no method for.

#![allow(unsafe_code)]

use openssl::ssl::SslContextBuilder;
use std::ffi::{c_int, c_long, c_void};

const SSL_CTRL_SET_DH_AUTO: c_int = 118;

unsafe extern "C" {
    fn SSL_CTX_set_timeout(context: *mut c_void, seconds: c_long) -> c_long;
    fn SSL_CTX_ctrl(context: *mut c_void, what: c_int, number: c_long, data: *mut c_void)
    -> c_long;
}

pub fn set_session_timeout(context: &mut SslContextBuilder, seconds: i32) {
    // SAFETY: the builder owns a live `SSL_CTX`, and `&mut` shows that nobody else uses it.
    unsafe { SSL_CTX_set_timeout(context.as_ptr().cast(), seconds.into()) };
}

/// Has OpenSSL choose Diffie-Hellman parameters as strong as the certificate's key.
pub fn set_dh_auto(context: &mut SslContextBuilder) {
    // SAFETY: the builder owns a live `SSL_CTX`, and `&mut` shows that nobody else uses it. This
    // control reads only the number.
    unsafe { SSL_CTX_ctrl(context.as_ptr().cast(), SSL_CTRL_SET_DH_AUTO, 1, std::ptr::null_mut()) };
}
