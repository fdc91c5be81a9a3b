//! Flume's `deflate`: each direction of a connection is one zlib stream, flushed after every write.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader, ReadBuf};

/// What every such stream begins with.
pub const FIRST_BYTE: u8 = 0x78;

/// The most that a stored block can hold.
const BLOCK_BYTES: usize = u16::MAX as usize;

/// A connection under that layer.
///
/// A compressor takes a third of a megabyte, so what would not shrink is written as stored blocks without
/// one: replies, ciphertext, and what zstd has compressed.
pub struct Deflated<S> {
    inner: BufReader<S>,
    inflater: Decompress,
    /// Whether the inflater may have more output without more input.
    has_filled_output: bool,
    deflater: Option<Compress>,
    unwritten: Vec<u8>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Deflated<S> {
    /// Compresses at `level`, from 1 to 9, or stores at 0.
    pub fn new(inner: S, level: u32) -> Self {
        Self {
            inner: BufReader::new(inner),
            inflater: Decompress::new(true),
            has_filled_output: false,
            deflater: (level > 0).then(|| Compress::new(Compression::new(level), false)),
            // The header. The stream is never finished, so it needs no checksum.
            unwritten: vec![FIRST_BYTE, 0x9c],
        }
    }

    /// Stores all that follows.
    pub fn stop_compressing(&mut self) {
        self.deflater = None;
    }

    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            match ready!(Pin::new(&mut self.inner).poll_write(context, &self.unwritten))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written => drop(self.unwritten.drain(..written)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Deflated<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { inner, inflater, has_filled_output, .. } = self.get_mut();
        loop {
            let input = match has_filled_output {
                true => inner.buffer(),
                false => match ready!(Pin::new(&mut *inner).poll_fill_buf(context))? {
                    [] => return Poll::Ready(Ok(())),
                    input => input,
                },
            };
            let before = (inflater.total_in(), inflater.total_out());
            let status = inflater.decompress(input, out.initialize_unfilled(), FlushDecompress::None);
            let status =
                status.map_err(|_| io::Error::new(ErrorKind::InvalidData, "what it sent is not deflated"))?;
            let made = (inflater.total_out() - before.1) as usize;
            Pin::new(&mut *inner).consume((inflater.total_in() - before.0) as usize);
            out.advance(made);
            *has_filled_output = out.remaining() == 0 || status == Status::StreamEnd;
            if made > 0 || *has_filled_output {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Deflated<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (this, block) = (self.get_mut(), &bytes[..bytes.len().min(BLOCK_BYTES)]);
        if this.unwritten.len() >= BLOCK_BYTES {
            ready!(this.poll_drain(context))?;
        }
        match &mut this.deflater {
            Some(deflater) => {
                // More than zlib's bound, so one call takes and flushes it all.
                this.unwritten.reserve(block.len() + block.len() / 4 + 64);
                deflater.compress_vec(block, &mut this.unwritten, FlushCompress::Sync)?;
            }
            None => {
                let len = block.len() as u16;
                this.unwritten.push(0);
                this.unwritten.extend([len, !len].map(u16::to_le_bytes).as_flattened());
                this.unwritten.extend_from_slice(block);
            }
        }
        Poll::Ready(Ok(block.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn each_flush_arrives_whole_at_every_level_and_after_compressing_has_stopped() {
        for level in 0..=9 {
            let (mut rng, (near, far)) = (fastrand::Rng::with_seed(level.into()), tokio::io::duplex(1000));
            let (mut near, mut far) = (Deflated::new(near, level), Deflated::new(far, 0));
            for round in 0..12 {
                if round == 9 {
                    near.stop_compressing();
                }
                let (len, top) = ([1, 300, 70_000][round % 3], [0, 255][round % 2]);
                let (sent, mut got) = (Vec::from_iter((0..len).map(|_| rng.u8(..=top))), vec![0; len]);
                let write = async { near.write_all(&sent).await.and(near.flush().await) };
                let read = async {
                    for part in got.chunks_mut(rng.usize(1..200)) {
                        far.read_exact(part).await?;
                    }
                    Ok(())
                };
                tokio::try_join!(write, read).unwrap();
                assert!(got == sent, "level {level}, round {round}");
            }
        }
    }
}
