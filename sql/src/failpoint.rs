//! Named places where a test build can be made to crash or wait.

/// Does nothing: failpoints exist only with the `failpoints` feature.
#[cfg(not(feature = "failpoints"))]
#[inline]
pub fn failpoint(_name: &str) {}

/// Obeys `CAPPLY_FAILPOINT`: `NAME:abort`, `NAME:abort:NTH_HIT`, or `NAME:pause:FILE`, which creates
/// `FILE.reached` and waits for `FILE`.
#[cfg(feature = "failpoints")]
pub fn failpoint(name: &str) {
    use std::sync::atomic::{AtomicU32, Ordering};
    static HITS: AtomicU32 = AtomicU32::new(0);

    let Ok(setting) = std::env::var("CAPPLY_FAILPOINT") else { return };
    let mut parts = setting.splitn(3, ':');
    if parts.next() != Some(name) {
        return;
    }
    let hit = HITS.fetch_add(1, Ordering::SeqCst) + 1;
    match (parts.next(), parts.next()) {
        (Some("abort"), nth) if hit < nth.map_or(1, |nth| nth.parse().expect("a count")) => {}
        (Some("abort"), _) => std::process::abort(),
        (Some("pause"), Some(file)) => {
            std::fs::write(format!("{file}.reached"), "").expect("a writable folder");
            while !std::path::Path::new(file).exists() {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        }
        _ => panic!("CAPPLY_FAILPOINT={setting} has no known action"),
    }
}
