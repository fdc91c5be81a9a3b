//! Sorts the client's errors by what the sink should do about them.

use std::io::{self, ErrorKind};

use hdfs_native::HdfsError;

const KERBEROS_ADVICE: &str = "check the KDC and the keytab, or without one run kinit";

/// Only a NameNode's answer gets a kind that speaks of a path.
pub(super) fn to_io_error(error: HdfsError) -> io::Error {
    let (kind, text) = match error {
        HdfsError::FileNotFound(_) => (ErrorKind::NotFound, error.to_string()),
        HdfsError::AlreadyExists(_) => (ErrorKind::AlreadyExists, error.to_string()),
        HdfsError::PermissionDenied(_) => (ErrorKind::PermissionDenied, error.to_string()),
        HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text) => {
            let class = class.rsplit(['.', '$']).next().unwrap_or_default();
            (kind_of_exception(class), format!("{class}: {text}"))
        }
        HdfsError::UnsupportedFeature(_) => (
            ErrorKind::Unsupported,
            "the folder is in an encryption zone, which cannot be written; choose one outside".to_owned(),
        ),
        HdfsError::NoSASLMechanism => {
            (ErrorKind::Other, format!("there is no Kerberos ticket; {KERBEROS_ADVICE}"))
        }
        HdfsError::GSSAPIError(_, _, text) => {
            (ErrorKind::Other, format!("Kerberos says: {text}; {KERBEROS_ADVICE}"))
        }
        HdfsError::IOError(cause) => (ErrorKind::Other, cause.to_string()),
        other => (ErrorKind::Other, other.to_string()),
    };
    // What follows the first line is the server's stack trace.
    io::Error::new(kind, text.lines().next().unwrap_or_default())
}

fn kind_of_exception(class: &str) -> ErrorKind {
    match class {
        "DSQuotaExceededException"
        | "NSQuotaExceededException"
        | "QuotaByStorageTypeExceededException"
        | "MaxDirectoryItemsExceededException" => ErrorKind::QuotaExceeded,
        "ParentNotDirectoryException" => ErrorKind::NotADirectory,
        "InvalidPathException" | "PathComponentTooLongException" => ErrorKind::InvalidFilename,
        _ => ErrorKind::Other,
    }
}

/// Whether a NameNode took the call and refused it, which shows that the way there is sound.
pub(super) fn is_answer(error: &HdfsError) -> bool {
    use HdfsError::{AlreadyExists, FileNotFound, PermissionDenied, RPCError, UnsupportedFeature};
    matches!(
        error,
        FileNotFound(_) | AlreadyExists(_) | PermissionDenied(_) | RPCError(..) | UnsupportedFeature(_)
    )
}
