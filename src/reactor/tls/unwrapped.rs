//! The calls into OpenSSL for which the `openssl` crate has no safe wrapper.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::net::IpAddr;
use std::{ptr, slice};

use foreign_types::ForeignTypeRef;
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::ssl::{SslContextBuilder, SslRef, SslSessionRef};
use openssl::x509::{GeneralNameRef, X509Ref, X509StoreContextRef, X509VerifyResult};
use openssl_sys as ffi;

// From `openssl/ssl.h`.
const SSL_CTRL_SET_GROUPS: c_int = 91;
const SSL_CTRL_BUILD_CERT_CHAIN: c_int = 105;
const SSL_CTRL_GET_CHAIN_CERTS: c_int = 115;
unsafe extern "C" {
    fn SSL_CTX_set_timeout(context: *mut ffi::SSL_CTX, seconds: c_long) -> c_long;
    fn SSL_SESSION_get_max_fragment_length(session: *const ffi::SSL_SESSION) -> u8;
    fn X509_STORE_CTX_get0_param(context: *mut ffi::X509_STORE_CTX) -> *mut ffi::X509_VERIFY_PARAM;
}

/// Lets OpenSSL pick Diffie-Hellman parameters as strong as the certificate's key.
pub fn use_built_in_dh_params(context: &mut SslContextBuilder) {
    // SAFETY: the context is alive and not shared while it is borrowed.
    unsafe { ffi::SSL_CTX_set_dh_auto(context.as_ptr(), 1) };
}

pub fn set_session_timeout(context: &mut SslContextBuilder, seconds: u32) {
    // SAFETY: the context is alive and not shared while it is borrowed.
    unsafe { SSL_CTX_set_timeout(context.as_ptr(), seconds.cast_signed().into()) };
}

/// Limits one session's key exchange to `groups`.
pub fn set_groups(ssl: &mut SslRef, groups: &[Nid]) -> Result<(), ErrorStack> {
    let mut numbers = Vec::from_iter(groups.iter().map(Nid::as_raw));
    let count = numbers.len() as c_long;
    let numbers = numbers.as_mut_ptr().cast();
    // SAFETY: the session is alive and not shared while it is borrowed. The request copies `count`
    // integers from its argument, which holds as many.
    match unsafe { ffi::SSL_ctrl(ssl.as_ptr(), SSL_CTRL_SET_GROUPS, count, numbers) } {
        1 => Ok(()),
        _ => Err(ErrorStack::get()),
    }
}

/// An extension of the client's hello. It is empty if there is none, or outside the hello's callback.
pub fn hello_extension(ssl: &SslRef, kind: u32) -> &[u8] {
    let mut start = ptr::null();
    let mut length = 0;
    // SAFETY: the session is alive while it is borrowed. On success `start` points at `length` bytes
    // of the hello, which stay until the handshake moves on, and that takes a unique borrow.
    unsafe {
        match ffi::SSL_client_hello_get0_ext(ssl.as_ptr(), kind, &mut start, &mut length) {
            1 if length > 0 => slice::from_raw_parts(start, length),
            _ => &[],
        }
    }
}

/// Whether the client has asked for short records, in one of the four sizes of RFC 6066.
pub fn limits_record_length(session: &SslSessionRef) -> bool {
    // SAFETY: the session is alive while it is borrowed.
    let size_code = unsafe { SSL_SESSION_get_max_fragment_length(session.as_ptr()) };
    (1..=4).contains(&size_code)
}

/// If the certificate's file had no chain, builds one from the trusted authorities.
///
/// Otherwise OpenSSL builds it in each handshake. It still does if this attempt fails.
pub fn complete_chain(context: &mut SslContextBuilder) {
    let context = context.as_ptr();
    let mut chain: *mut ffi::stack_st_X509 = ptr::null_mut();
    // SAFETY: the context is alive and not shared while it is borrowed. The first request writes
    // one pointer through its argument, which points at one, and the second ignores its argument.
    unsafe {
        let answer = (&raw mut chain).cast();
        ffi::SSL_CTX_ctrl(context, SSL_CTRL_GET_CHAIN_CERTS, 0, answer);
        if chain.is_null() {
            ffi::SSL_CTX_ctrl(context, SSL_CTRL_BUILD_CERT_CHAIN, 0, ptr::null_mut());
        }
    }
    // An error left in the thread's queue would be blamed on the next connection.
    drop(ErrorStack::get());
}

/// Whether `certificate` is for a host name or an IP address. Its common name counts only if it
/// has no alternative names of that kind.
pub fn is_issued_to(certificate: &X509Ref, name: &str) -> bool {
    match name.parse() {
        Err(_) => has_host(certificate, name, ffi::X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS),
        Ok(_) if certificate.subject_alt_names().is_none() => {
            has_host(certificate, name, ffi::X509_CHECK_FLAG_NO_WILDCARDS)
        }
        Ok(IpAddr::V4(address)) => has_address(certificate, &address.octets()),
        Ok(IpAddr::V6(address)) => has_address(certificate, &address.octets()),
    }
}

/// Holds the common name of the certificate under review to its authorities' name constraints, if
/// that name counts. OpenSSL checks them after its last call to the verify callback.
pub fn constrain_common_name(verification: &mut X509StoreContextRef) {
    let flag = verification.current_cert().map_or(0, common_name_flag);
    // SAFETY: the verification is alive and not shared while it is borrowed, and it always has
    // parameters of its own.
    unsafe {
        let parameters = X509_STORE_CTX_get0_param(verification.as_ptr());
        ffi::X509_VERIFY_PARAM_set_hostflags(parameters, flag);
    }
}

/// Makes the common name count if `certificate` lists no host names. Before 4.1, OpenSSL does that
/// by itself. Saying so gives the same verdict with every version.
fn common_name_flag(certificate: &X509Ref) -> u32 {
    let names = certificate.subject_alt_names();
    // SAFETY: each name is alive while it is borrowed from the list.
    let is_host = |name: &GeneralNameRef| unsafe { (*name.as_ptr()).type_ == ffi::GEN_DNS };
    if names.is_some_and(|names| names.iter().any(is_host)) {
        0
    } else {
        ffi::X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT
    }
}

fn has_host(certificate: &X509Ref, host: &str, flags: u32) -> bool {
    // OpenSSL would take a length of zero to mean a C string.
    if host.is_empty() {
        return false;
    }
    let flags = flags | common_name_flag(certificate);
    let (certificate, text) = (certificate.as_ptr(), host.as_ptr().cast());
    // SAFETY: the certificate is alive while it is borrowed, and `text` has the length given,
    // which is not zero. The last argument may be null.
    unsafe { ffi::X509_check_host(certificate, text, host.len(), flags, ptr::null_mut()) == 1 }
}

fn has_address(certificate: &X509Ref, octets: &[u8]) -> bool {
    // SAFETY: the certificate is alive while it is borrowed, and `octets` has the length given.
    unsafe { ffi::X509_check_ip(certificate.as_ptr(), octets.as_ptr(), octets.len(), 0) == 1 }
}

pub fn hostname_mismatch() -> X509VerifyResult {
    // SAFETY: the number is one of OpenSSL's verification errors.
    unsafe { X509VerifyResult::from_raw(ffi::X509_V_ERR_HOSTNAME_MISMATCH) }
}
