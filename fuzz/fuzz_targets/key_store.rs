//! Any bytes as a key store. Without a password, nothing keeps damage from the JKS parser.

#![no_main]

use flumen_wire::tls::Store;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    let as_jks = [&[0xfe, 0xed, 0xfe, 0xed], bytes].concat();
    for store in [bytes, &as_jks].into_iter().flat_map(|bytes| Store::parse(bytes, None)) {
        assert!(store.certificates.iter().map(|der| der.len()).sum::<usize>() <= bytes.len());
        if let Ok(identity) = store.identity(None, Some("secret")) {
            assert!(!identity.chain.is_empty());
        }
    }
});
