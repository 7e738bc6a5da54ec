use capply_sql::{Error, ErrorKind, Result, Stop};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::sync_channel;

/// What the pieces of all pipes together may hold, one piece each. The memory in use is about five times this.
const PIECE_BYTES: usize = 20 << 20;
pub const LEAST_PIECE_BYTES: usize = 1 << 20;

static PIPES: AtomicUsize = AtomicUsize::new(0);

/// The size of a piece for one pipe, so that the program's memory does not grow with its sets and streams.
pub fn piece_bytes() -> usize {
    (PIECE_BYTES / PIPES.load(Ordering::Relaxed).max(1)).max(LEAST_PIECE_BYTES)
}

/// Runs `produce` on a thread of its own, one item ahead of `consume`, until either fails or `produce` returns.
///
/// A failure of `consume` raises `stop`, which must be what interrupts `produce`. What was produced before a failure
/// of `produce` is still consumed.
pub fn pipe<T: Send>(
    stop: &Stop,
    produce: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (sender, receiver) = sync_channel(0);
    PIPES.fetch_add(1, Ordering::Relaxed);
    std::thread::scope(|scope| {
        let producer = scope.spawn(move || {
            produce(&mut |item| sender.send(item).map_err(|_| Error::new(ErrorKind::Stopped, "stopped")))
        });
        let consumed = receiver.into_iter().try_for_each(consume).inspect_err(|_| stop.request());
        PIPES.fetch_sub(1, Ordering::Relaxed);
        first_cause([consumed, producer.join().expect("the producer does not panic")])
    })
}

/// The error that made the other threads stop.
pub fn first_cause(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    outcomes
        .into_iter()
        .filter_map(Result::err)
        .min_by_key(|error| error.kind() == ErrorKind::Stopped)
        .map_or(Ok(()), Err)
}
