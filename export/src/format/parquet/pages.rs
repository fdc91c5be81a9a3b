//! The pages of one column in one row group, compressed and kept until the group is written.
//!
//! The library could compress them, but would keep a compressor for each column of each open file.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use itertools::Itertools;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use crate::format::codec::{Codec, zstd_frame};

/// More than the header of a page without statistics takes.
const HEADER_BYTES: usize = 48;

/// The codecs whose pages all readers agree on.
#[derive(Debug, Clone, Copy)]
pub(crate) enum PageCodec {
    None,
    Snappy,
    Gzip,
    Zstd,
}

impl PageCodec {
    fn compress(self, raw: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(raw.to_vec()),
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(raw)?),
            Self::Gzip => Codec::Gzip.compress(raw),
            Self::Zstd => zstd_frame(raw),
        }
    }

    fn name(self) -> Compression {
        match self {
            Self::None => Compression::UNCOMPRESSED,
            Self::Snappy => Compression::SNAPPY,
            Self::Gzip => Compression::GZIP(Default::default()),
            Self::Zstd => Compression::ZSTD(Default::default()),
        }
    }
}

/// The column's writer owns one clone, and its row group another.
#[derive(Clone)]
pub(super) struct Pages {
    codec: PageCodec,
    kept: Arc<Mutex<Kept>>,
}

#[derive(Default)]
struct Kept {
    dictionary: Vec<u8>,
    data: Vec<Vec<u8>>,
    bytes: usize,
}

impl Pages {
    pub(super) fn new(codec: PageCodec) -> Self {
        Self { codec, kept: Arc::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.kept().bytes
    }

    /// Writes them at `position` of a file, and corrects what their writer has said of them.
    pub(super) fn write(
        self,
        said: ColumnChunkMetaData,
        position: usize,
        out: &mut dyn Write,
    ) -> io::Result<ColumnChunkMetaData> {
        let Kept { dictionary, data, .. } = std::mem::take(&mut *self.kept());
        out.write_all(&dictionary)?;
        data.into_iter().try_for_each(|page| out.write_all(&page))?;

        let rename = |count: &PageEncodingStats| PageEncodingStats {
            encoding: old_name(count.encoding, count.page_type == parquet::basic::PageType::DICTIONARY_PAGE),
            ..count.clone()
        };
        let counts = said.page_encoding_stats().into_iter().flatten().map(rename).collect_vec();
        let encodings = counts.iter().map(|count| count.encoding).chain([Encoding::RLE]).collect();
        let corrected = said
            .into_builder()
            .set_compression(self.codec.name())
            .set_encodings(encodings)
            .set_page_encoding_stats(counts)
            .set_dictionary_page_offset((!dictionary.is_empty()).then_some(position as i64))
            .set_data_page_offset((position + dictionary.len()) as i64);
        Ok(corrected.build()?)
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PageWriter for Pages {
    fn write_page(&mut self, raw: CompressedPage) -> Result<PageWriteSpec> {
        let mut page = raw.compressed_page().clone();
        let is_dictionary = page.is_dictionary_page();
        let (Page::DataPage { buf, encoding, .. }
        | Page::DataPageV2 { buf, encoding, .. }
        | Page::DictionaryPage { buf, encoding, .. }) = &mut page;
        (*buf, *encoding) = (self.codec.compress(buf)?.into(), old_name(*encoding, is_dictionary));
        let mut bytes = TrackedWrite::new(Vec::with_capacity(HEADER_BYTES + buf.len()));
        let page = CompressedPage::new(page, raw.uncompressed_size());
        let written = SerializedPageWriter::new(&mut bytes).write_page(page)?;

        let (bytes, mut kept) = (bytes.into_inner()?, self.kept());
        kept.bytes += bytes.len();
        if is_dictionary {
            kept.dictionary = bytes;
        } else {
            kept.data.push(bytes);
        }
        Ok(written)
    }

    /// Otherwise the column's writer would hold pages, uncounted, until their dictionary is complete.
    fn defers_dictionary_ordering(&self) -> bool {
        true
    }

    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The bytes of a dictionary and its indexes are the same under the name that Hive writes, which
/// older readers know too.
fn old_name(encoding: Encoding, is_dictionary: bool) -> Encoding {
    if is_dictionary || encoding == Encoding::RLE_DICTIONARY { Encoding::PLAIN_DICTIONARY } else { encoding }
}
