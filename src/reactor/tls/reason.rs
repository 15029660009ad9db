//! OpenSSL's errors in words.

use openssl::error::{Error, ErrorStack};

/// The reasons, cause first, without the codes and the places in OpenSSL's source.
pub fn of(errors: &ErrorStack) -> String {
    let mut reasons = Vec::from_iter(errors.errors().iter().filter_map(Error::reason));
    // "PEM lib" and its like say only which part of OpenSSL passed the error on.
    reasons.retain(|reason| !reason.ends_with(" lib"));
    reasons.dedup();
    if reasons.is_empty() {
        errors.to_string()
    } else {
        reasons.join(": ")
    }
}
