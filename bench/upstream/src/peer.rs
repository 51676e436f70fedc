//! Upstream's calls, each wrapped to go from a file to row addresses.

use std::hint::black_box;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::Array;
use lance_core::cache::{LanceCache, WeakLanceCache};
use lance_core::utils::fragment_reuse::MappingReader;
use lance_core::utils::stable_partition::rank_label_prefix;
use lance_file::version::ConcreteFileVersion;
use lance_index::frag_reuse::row_map::{RowMapBlockCache, RowMapReader, RowMapWriter, SourceRows};
use lance_index::frag_reuse::stable_partition::{MAPPING_FILE, StablePartitionMapping};
use lance_index::scalar::IndexStore;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_io::object_store::ObjectStore;
use lance_table::format::pb::fragment_reuse_index_details::FragmentDigest;
use roaring::RoaringBitmap;
use tokio::runtime::Handle;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const DELETED: u64 = u64::MAX;
const CACHE_BYTES: usize = 1 << 30;

/// Sources are numbered from 0 and destinations from `first_id`.
#[derive(Clone, Copy, Default)]
struct Numbering {
    source_rows: u64,
    first_id: u64,
}

impl Numbering {
    fn row(self, address: u64) -> u64 {
        (address >> 32) * self.source_rows + (address & 0xFFFF_FFFF)
    }

    fn address(self, moved: Option<(u16, u32)>) -> u64 {
        moved.map_or(DELETED, |(label, offset)| (self.first_id + u64::from(label)) << 32 | u64::from(offset))
    }
}

/// A map is named by the subfolder that holds it.
pub struct Peer {
    folder: PathBuf,
    objects: Arc<ObjectStore>,
    cores: usize,
    numbering: Numbering,
    sources: Vec<(u64, RoaringBitmap)>,
    live_labels: Vec<u16>,
    totals: Vec<u64>,
    addresses: Vec<u64>,
    cached: Option<(RowMapReader, LanceCache)>,
    result: Vec<u64>,
}

impl Peer {
    pub async fn new(folder: PathBuf, cores: usize) -> Result<Self> {
        let (objects, _) = ObjectStore::from_uri(&folder.to_string_lossy()).await?;
        Ok(Self {
            folder,
            objects,
            cores,
            numbering: Numbering::default(),
            sources: Vec::new(),
            live_labels: Vec::new(),
            totals: Vec::new(),
            addresses: Vec::new(),
            cached: None,
            result: Vec::new(),
        })
    }

    /// Reads a label and a byte that says "deleted" for each physical row.
    pub fn load_labels(&mut self, source_rows: u64, destinations: usize, first_id: u64) -> Result<()> {
        let labels = std::fs::read(self.folder.join("labels.u16"))?;
        let deleted = std::fs::read(self.folder.join("deleted.u8"))?;
        self.numbering = Numbering { source_rows, first_id };
        self.sources = deleted
            .chunks(source_rows as usize)
            .map(|marks| {
                let offsets = (0..marks.len() as u32).filter(|&offset| marks[offset as usize] != 0);
                (marks.len() as u64, offsets.collect())
            })
            .collect();
        let live = labels.as_chunks().0.iter().zip(&deleted).filter(|&(_, &mark)| mark == 0);
        self.live_labels = live.map(|(&label, _)| u16::from_le_bytes(label)).collect();
        self.totals = vec![0; destinations];
        for &label in &self.live_labels {
            self.totals[usize::from(label)] += 1;
        }
        Ok(())
    }

    pub fn load_addresses(&mut self) -> Result<()> {
        let bytes = std::fs::read(self.folder.join("addresses.u64"))?;
        self.addresses = bytes.as_chunks().0.iter().map(|&address| u64::from_le_bytes(address)).collect();
        Ok(())
    }

    pub fn digest(&self) -> u64 {
        self.result.iter().fold(1, |hash: u64, value| (hash.rotate_left(29) ^ value).wrapping_mul(0x9E37_79B9_7F4A_7C15))
    }

    fn store(&self, map: &str, metadata: LanceCache) -> Arc<dyn IndexStore> {
        let folder = self.folder.join(map).to_string_lossy().into_owned();
        let version = ConcreteFileVersion::V2_1;
        Arc::new(LanceIndexStore::with_format_version(self.objects.clone(), folder.into(), Arc::new(metadata), version))
    }

    /// Keeps page metadata while a map is open, as upstream's own benchmark does.
    fn caching_store(&self, map: &str) -> Arc<dyn IndexStore> {
        self.store(map, LanceCache::with_capacity(CACHE_BYTES))
    }

    async fn open(&self, map: &str) -> Result<RowMapReader> {
        Ok(RowMapReader::open(self.caching_store(map).open_index_file(MAPPING_FILE).await?).await?)
    }

    pub async fn write(&self, map: &str) -> Result<()> {
        let sources = self
            .sources
            .iter()
            .map(|(rows, deleted)| SourceRows { physical_rows: *rows, deleted: (!deleted.is_empty()).then(|| deleted.clone()) });
        let file = self.store(map, LanceCache::no_cache()).new_index_file(MAPPING_FILE, RowMapWriter::schema()).await?;
        let mut writer = RowMapWriter::try_new(file, sources.collect(), self.totals.len() as u32)?;
        writer.append_labels(&self.live_labels).await?;
        writer.finish().await?;
        Ok(())
    }

    /// Gives each core a share of the result, since upstream's calls use one core each.
    async fn in_shares(&mut self, size: usize, work: impl AsyncFn(usize, &mut [u64]) -> Result<()> + Sync) -> Result<()> {
        self.result.resize(size, 0);
        if self.cores == 1 {
            return work(0, &mut self.result).await;
        }
        let (runtime, work, share) = (&Handle::current(), &work, size.div_ceil(self.cores));
        std::thread::scope(|scope| {
            let shares = self.result.chunks_mut(share).enumerate();
            let threads: Vec<_> = shares.map(|(i, out)| scope.spawn(move || runtime.block_on(work(i * share, out)))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?)
        })
    }

    async fn in_batch_shares(&mut self, work: impl AsyncFn(&[u64], &mut [u64]) -> Result<()> + Sync) -> Result<()> {
        let addresses = std::mem::take(&mut self.addresses);
        let done = self.in_shares(addresses.len(), async |first, out| work(&addresses[first..][..out.len()], out).await).await;
        self.addresses = addresses;
        done
    }

    pub async fn sweep(&mut self, map: &str) -> Result<()> {
        let (reader, numbering) = (self.open(map).await?, self.numbering);
        self.in_shares(reader.counts().total_rows() as usize, async |first, out| {
            let rows = first as u64..(first + out.len()) as u64;
            let store = move |row: u64, moved| {
                out[row as usize - first] = numbering.address(moved);
                Ok(())
            };
            Ok(reader.sweep(rows, store).await?)
        })
        .await
    }

    /// Opens the map anew for each address. One lookup gains nothing from a cache.
    pub async fn look_up_fresh(&mut self, map: &str) -> Result<()> {
        self.result.clear();
        let store = self.store(map, LanceCache::no_cache());
        for &address in &self.addresses {
            let reader = RowMapReader::open(store.open_index_file(MAPPING_FILE).await?).await?;
            self.result.push(self.numbering.address(reader.translate(self.numbering.row(address)).await?));
        }
        Ok(())
    }

    pub async fn open_cached(&mut self, map: &str) -> Result<()> {
        let cache = LanceCache::with_capacity(CACHE_BYTES);
        let blocks = RowMapBlockCache::new(WeakLanceCache::from(&cache), [0; 32]);
        let file = self.caching_store(map).open_index_file(MAPPING_FILE).await?;
        self.cached = Some((RowMapReader::open_with_cache(file, Some(blocks)).await?, cache));
        Ok(())
    }

    pub async fn look_up_cached(&mut self) -> Result<()> {
        let (reader, _) = self.cached.as_ref().ok_or("no map is cached")?;
        self.result.clear();
        for &address in &self.addresses {
            self.result.push(self.numbering.address(reader.translate(self.numbering.row(address)).await?));
        }
        Ok(())
    }

    /// Takes each of the loaded addresses for a label, and counts it in the first block.
    pub async fn rank(&mut self) -> Result<()> {
        let (reader, _) = self.cached.as_ref().ok_or("no map is cached")?;
        let block = reader.block_labels(0).await?;
        let count = |&label| rank_label_prefix(black_box(block.values()), block.nulls(), block.len(), label as u16);
        self.result = self.addresses.iter().map(count).map(u64::from).collect();
        Ok(())
    }

    pub async fn translate_many(&mut self, map: &str) -> Result<()> {
        let (reader, numbering) = (self.open(map).await?, self.numbering);
        self.in_batch_shares(async |addresses, out| {
            let rows: Vec<u64> = addresses.iter().map(|&address| numbering.row(address)).collect();
            for (slot, moved) in out.iter_mut().zip(reader.translate_many(&rows).await?) {
                *slot = numbering.address(moved);
            }
            Ok(())
        })
        .await
    }

    pub async fn remap_row_ids(&mut self, map: &str) -> Result<()> {
        let digest = |id, physical_rows, num_deleted_rows| FragmentDigest { id, physical_rows, num_deleted_rows };
        let sources = (0..).zip(&self.sources).map(|(id, (rows, deleted))| digest(id, *rows, deleted.len()));
        let destinations = (self.numbering.first_id..).zip(&self.totals).map(|(id, &rows)| digest(id, rows, 0));
        let mapping = StablePartitionMapping::try_new(self.caching_store(map), sources.collect(), destinations.collect())?;
        self.in_batch_shares(async |addresses, out| {
            for (slot, moved) in out.iter_mut().zip(mapping.remap_row_ids(addresses).await?) {
                *slot = moved.unwrap_or(DELETED);
            }
            Ok(())
        })
        .await
    }

    /// Stands in for `remap_row_ids`, which takes at most 65,535 destinations.
    pub async fn sort_and_sweep(&mut self, map: &str) -> Result<()> {
        let (reader, numbering) = (self.open(map).await?, self.numbering);
        self.in_batch_shares(async |addresses, out| {
            let mut wanted: Vec<(u64, usize)> = addresses.iter().map(|&address| numbering.row(address)).zip(0..).collect();
            wanted.sort_unstable_by_key(|&(row, _)| row);
            let mut next = 0;
            let store = move |row, moved| {
                while let Some(&(_, position)) = wanted.get(next).filter(|request| request.0 == row) {
                    out[position] = numbering.address(moved);
                    next += 1;
                }
                Ok(())
            };
            Ok(reader.sweep(0..reader.counts().total_rows(), store).await?)
        })
        .await
    }
}
