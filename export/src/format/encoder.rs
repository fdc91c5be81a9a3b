//! Writes one file of any format.

use std::io::{self, Write};
use std::sync::Arc;

use flumen_wal::{Event, Events};

use super::blocks::Blocks;
use super::codec::{Piece, Stream};
use super::container::ContainerWriter;
use super::parquet::FileWriter;
use super::{Format, Serializer};

/// After an error it can only be dropped.
pub(crate) struct Encoder<W> {
    serializer: Arc<dyn Serializer>,
    container: Option<ContainerWriter>,
    parquet: Option<Box<FileWriter>>,
    output: Output<W>,
}

/// The file, and the codec that all its bytes go through.
struct Output<W> {
    file: W,
    compression: Option<(Blocks<Piece>, Stream)>,
    raw_bytes: u64,
}

impl<W: Write> Encoder<W> {
    /// Begins a file for events of the shape of `first`.
    pub(crate) fn new(format: &Format, first: Event<'_>, mut file: W) -> io::Result<Self> {
        let stream =
            format.codec.map(|codec| Stream::begin(codec, format.has_index, &mut file)).transpose()?;
        let compression = stream.map(|stream| (Blocks::new(stream.codec.piece_bytes()), stream));
        let (mut output, container) = (Output { file, compression, raw_bytes: 0 }, format.container(first));
        match &container {
            Some(container) => output.write_all(&container.head())?,
            None => output.write_all(format.serializer.head())?,
        }
        let container = container.map(|container| ContainerWriter::new(container, output.raw_bytes));
        let parquet = format.built_in().map(FileWriter::new).map(Box::new);
        Ok(Self { serializer: Arc::clone(&format.serializer), container, parquet, output })
    }

    /// What the file has come to so far, before compression.
    pub(crate) fn raw_bytes(&self) -> u64 {
        match (&self.container, &self.parquet) {
            (Some(container), _) => container.raw_bytes,
            (_, Some(parquet)) => parquet.raw_bytes,
            _ => self.output.raw_bytes,
        }
    }

    /// Whether the file must end, whatever its size.
    pub(crate) fn is_full(&self) -> bool {
        self.parquet.as_deref().is_some_and(FileWriter::is_full)
    }

    /// Whether it should [rest](Self::rest) now, because other files need its memory.
    pub(crate) fn is_hoarding(&self) -> bool {
        self.parquet.as_deref().is_some_and(FileWriter::is_hoarding)
    }

    /// Makes room at once for the events of a small file.
    pub(crate) fn expect(&mut self, bytes: usize) {
        self.parquet.iter_mut().for_each(|parquet| parquet.expect(bytes));
        self.container.iter_mut().for_each(|container| container.blocks.buffer.reserve_exact(bytes));
        self.output.compression.iter_mut().for_each(|(blocks, _)| blocks.buffer.reserve_exact(bytes));
    }

    pub(crate) fn file(&mut self) -> &mut W {
        &mut self.output.file
    }

    pub(crate) fn write(&mut self, events: Events<'_>) -> io::Result<()> {
        match (&mut self.container, &mut self.parquet) {
            (Some(container), _) => container.write(events, &*self.serializer, &mut self.output),
            (_, Some(parquet)) => parquet.write(events, &mut self.output),
            _ => self.serializer.write_all(events, &mut self.output),
        }
    }

    /// Frees what it can, and flushes the file. It ends no block, so a trickle compresses as well as a flood.
    pub(crate) fn rest(&mut self) -> io::Result<()> {
        if let Some(container) = &mut self.container {
            container.blocks.buffer.shrink_to_fit();
            container.pass_on(true, &mut self.output)?;
        }
        self.parquet.iter_mut().try_for_each(|parquet| parquet.rest(&mut self.output))?;
        self.output.flush()
    }

    /// Says that no more events will come. Their last block is packed while the file waits to be finished.
    pub(crate) fn close(&mut self) {
        self.parquet.iter_mut().for_each(|parquet| parquet.close());
        match &mut self.container {
            Some(container) => {
                container.end_block();
                container.blocks.close();
            }
            None => self.output.end_block(),
        }
        self.output.compression.iter_mut().for_each(|(blocks, _)| blocks.close());
    }

    /// Hands every event to the file. Returns the bytes that would complete it, were it to end here.
    pub(crate) fn settle(&mut self) -> io::Result<Vec<u8>> {
        if let Some(parquet) = &mut self.parquet {
            return parquet.settle(&mut self.output);
        }
        if let Some(container) = &mut self.container {
            container.end_block();
            container.pass_on(true, &mut self.output)?;
        }
        self.output.end_block();
        self.output.pass_on(true)?;
        Ok(self.output.compression.as_ref().map(|(_, stream)| stream.trailer()).unwrap_or_default())
    }

    /// Completes the file. Returns it, and its index if the format has one.
    pub(crate) fn finish(mut self) -> io::Result<(W, Option<Vec<u8>>)> {
        let trailer = self.settle()?;
        self.output.file.write_all(&trailer)?;
        Ok((self.output.file, self.output.compression.and_then(|(_, stream)| stream.index)))
    }
}

impl<W: Write> Output<W> {
    fn end_block(&mut self) {
        if let Some((blocks, stream)) =
            self.compression.as_mut().filter(|(blocks, _)| !blocks.buffer.is_empty())
        {
            let codec = stream.codec;
            blocks.end(true, move |raw| codec.piece(raw));
        }
    }

    fn pass_on(&mut self, waits: bool) -> io::Result<()> {
        let Some((blocks, stream)) = &mut self.compression else { return Ok(()) };
        while let Some(piece) = blocks.next(waits)? {
            stream.append(piece, &mut self.file)?;
        }
        Ok(())
    }
}

impl<W: Write> Write for Output<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some((blocks, _)) = &mut self.compression else {
            return self.file.write(bytes).inspect(|taken| self.raw_bytes += *taken as u64);
        };
        // The limit may have shrunk since the last write.
        let room = blocks.limit().saturating_sub(blocks.buffer.len());
        if room == 0 {
            self.end_block();
            self.pass_on(false)?;
            return self.write(bytes);
        }
        let taken = bytes.len().min(room);
        blocks.buffer.extend_from_slice(&bytes[..taken]);
        self.raw_bytes += taken as u64;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.compression.iter_mut().for_each(|(blocks, _)| blocks.buffer.shrink_to_fit());
        self.pass_on(true)?;
        self.file.flush()
    }
}
