//! Finds the files that a path means, and their format.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::ListingTableUrl;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use url::Url;

/// How much of a text file is read to learn its layout and its types.
pub const SAMPLE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Parquet,
    Arrow,
    Csv,
    Json,
}

/// The files of one table.
pub struct Listing {
    pub store: Arc<dyn ObjectStore>,
    /// In path order. There is at least one, and none is empty.
    pub files: Vec<ObjectMeta>,
    /// What gives DataFusion exactly these files, among those whose names end in `suffix`.
    pub urls: Vec<ListingTableUrl>,
    pub suffix: String,
    pub kind: Kind,
    pub compression: FileCompressionType,
}

impl Listing {
    pub async fn of(state: &dyn Session, path: &str) -> Result<Self> {
        let url = parse(path)?;
        let store = state.runtime_env().object_store(&url)?;
        if !url.is_collection() {
            match store.head(url.prefix()).await {
                Ok(file) => return Self::of_file(store, url, file, path).await,
                Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let mut folder = url.get_url().clone();
        if !url.is_collection() {
            folder.set_path(&format!("{}/", folder.path()));
        }
        let folder = ListingTableUrl::try_new(folder, url.get_glob().clone())?;
        Self::of_folder(state, store, folder, path).await
    }

    async fn of_file(
        store: Arc<dyn ObjectStore>,
        url: ListingTableUrl,
        file: ObjectMeta,
        path: &str,
    ) -> Result<Self> {
        if file.size == 0 {
            return plan_err!("'{path}' is empty, so it has no columns to read");
        }
        let (kind, compression, _) = format_of(&file);
        let kind = match kind {
            Some(kind) => kind,
            None => match &store.get_range(&file.location, 0..4).await?[..] {
                b"PAR1" => Kind::Parquet,
                b"ARRO" | b"\xff\xff\xff\xff" => Kind::Arrow,
                [b'{', ..] => Kind::Json,
                _ => Kind::Csv,
            },
        };
        Ok(Self {
            store,
            files: vec![file],
            urls: vec![url],
            suffix: String::new(),
            kind,
            compression,
        })
    }

    async fn of_folder(
        state: &dyn Session,
        store: Arc<dyn ObjectStore>,
        folder: ListingTableUrl,
        path: &str,
    ) -> Result<Self> {
        let (mut files, complete) = candidates(&store, &folder).await?;
        files.retain(|file| file.size > 0 && format_of(file).0.is_some() && holds(&folder, file));
        files.sort_by(|a, b| a.location.cmp(&b.location));
        let Some((Some(kind), compression, suffix)) = files.first().map(format_of) else {
            return plan_err!("no Parquet, CSV, JSON Lines or Arrow file is found at '{path}'");
        };
        let differs = |file: &&ObjectMeta| {
            let other = format_of(file);
            (other.0, other.1) != (Some(kind), compression)
        };
        if let Some(other) = files.iter().find(differs) {
            return plan_err!(
                "'{path}' holds both {suffix} and {} files; choose with a glob such as *{suffix}",
                format_of(other).2
            );
        }

        // DataFusion's own listing follows later changes and reads `name=value` folders, but it
        // skips other subfolders and takes hidden files. Where that matters, name each file.
        let takes_all = |glob: &glob::Pattern| {
            let stars = glob.as_str().strip_suffix(suffix).unwrap_or(glob.as_str());
            stars.contains('/') && stars.chars().all(|c| "*/".contains(c))
        };
        let folder = match folder.get_glob().as_ref().is_some_and(takes_all) {
            true => ListingTableUrl::try_new(folder.get_url().clone(), None)?,
            false => folder,
        };
        let mut listed: Vec<ObjectMeta> = Vec::new();
        if complete {
            let all = folder.list_all_files(state, store.as_ref(), suffix).await?;
            listed = all.try_collect().await?;
            listed.retain(|file| file.size > 0);
            listed.sort_by(|a, b| a.location.cmp(&b.location));
        }
        let (urls, suffix) = if listed == files {
            (vec![folder], suffix.to_owned())
        } else {
            let urls = files.iter().map(|file| url_of(folder.get_url(), file));
            (urls.collect::<Result<_>>()?, String::new())
        };
        Ok(Self {
            store,
            files,
            urls,
            suffix,
            kind,
            compression,
        })
    }
}

/// The files that may belong to `folder`, and whether they are all that lie under it. A glob such
/// as `*.csv` must not walk every subfolder of a home folder.
async fn candidates(
    store: &dyn ObjectStore,
    folder: &ListingTableUrl,
) -> Result<(Vec<ObjectMeta>, bool)> {
    let first = (folder.get_glob().as_ref())
        .and_then(|glob| glob.as_str().split('/').next())
        .filter(|first| !first.trim_matches('*').is_empty());
    let Some(Ok(first)) = first.map(glob::Pattern::new) else {
        return Ok((store.list(Some(folder.prefix())).try_collect().await?, true));
    };
    let top = store.list_with_delimiter(Some(folder.prefix())).await?;
    let (mut files, mut complete) = (top.objects, true);
    for subfolder in top.common_prefixes {
        if first.matches(subfolder.filename().unwrap_or_default()) {
            files.extend(store.list(Some(&subfolder)).try_collect::<Vec<_>>().await?);
        } else {
            complete = false;
        }
    }
    Ok((files, complete))
}

fn parse(path: &str) -> Result<ListingTableUrl> {
    if path.is_empty() {
        return plan_err!("the path is empty");
    }
    if path.contains("://") {
        let folder = (path.find(['*', '?', '['])).and_then(|glob| path[..glob].rfind('/'));
        return match folder.map(|slash| path.split_at(slash + 1)) {
            Some((folder, glob)) => ListingTableUrl::parse(folder)?.with_glob(glob),
            None => ListingTableUrl::parse(path),
        };
    }
    let local = match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => std::path::absolute(path)?,
    };
    // A name that exists is taken as it stands, even if it has a glob's characters.
    let literal = match (local.is_dir(), local.is_file()) {
        (true, _) => Url::from_directory_path(&local),
        (_, true) => Url::from_file_path(&local),
        _ if local.exists() => {
            return plan_err!("'{path}' is a pipe or a device; save its data to a file first");
        }
        _ if path.starts_with('~') => return ListingTableUrl::parse(local.to_string_lossy()),
        _ => return ListingTableUrl::parse(path),
    };
    ListingTableUrl::parse(literal.map_err(|()| plan_datafusion_err!("'{path}' is not a path"))?)
}

fn url_of(folder: &Url, file: &ObjectMeta) -> Result<ListingTableUrl> {
    let mut url = folder.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.clear().extend(file.location.as_ref().split('/'));
    }
    ListingTableUrl::try_new(url, None)
}

/// Whether `file` is visible under `folder` and matches its glob, as it would in a shell.
fn holds(folder: &ListingTableUrl, file: &ObjectMeta) -> bool {
    let parts: Vec<_> = (folder.strip_prefix(&file.location).into_iter().flatten()).collect();
    let hidden = |part: &&str| part.starts_with(['.', '_']) && !part.contains('=');
    let like_a_shell = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    // A glob that matches a folder takes the files in it.
    let matches = |glob: &glob::Pattern| {
        (1..=parts.len()).any(|depth| glob.matches_with(&parts[..depth].join("/"), like_a_shell))
    };
    !parts.iter().any(hidden) && folder.get_glob().as_ref().is_none_or(matches)
}

/// The format and compression that a file's name shows, and the ending that shows them.
fn format_of(file: &ObjectMeta) -> (Option<Kind>, FileCompressionType, &str) {
    let name = file.location.filename().unwrap_or_default();
    let lower = name.to_ascii_lowercase();
    let (rest, compression) = match lower.rsplit_once('.') {
        Some((rest, "gz" | "gzip")) => (rest, FileCompressionType::GZIP),
        Some((rest, "zst" | "zstd")) => (rest, FileCompressionType::ZSTD),
        Some((rest, "bz2")) => (rest, FileCompressionType::BZIP2),
        Some((rest, "xz")) => (rest, FileCompressionType::XZ),
        _ => (lower.as_str(), FileCompressionType::UNCOMPRESSED),
    };
    let (stem, extension) = rest.rsplit_once('.').unwrap_or((rest, ""));
    let kind = match extension {
        "parquet" | "pq" | "parq" => Some(Kind::Parquet),
        "arrow" | "arrows" | "feather" | "ipc" => Some(Kind::Arrow),
        "csv" | "tsv" | "psv" => Some(Kind::Csv),
        "jsonl" | "ndjson" | "json" => Some(Kind::Json),
        _ => None,
    };
    (kind, compression, &name[stem.len()..])
}

/// A file's bytes, decompressed.
pub async fn read(
    store: &dyn ObjectStore,
    file: &ObjectMeta,
    compression: FileCompressionType,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let bytes = store.get(&file.location).await?.into_stream();
    compression.convert_stream(bytes.map_err(DataFusionError::from).boxed())
}

/// The whole lines among a text file's first [`SAMPLE_BYTES`].
pub async fn sample(
    store: &dyn ObjectStore,
    file: &ObjectMeta,
    compression: FileCompressionType,
) -> Result<Vec<u8>> {
    let mut bytes = read(store, file, compression).await?;
    let mut sample = Vec::new();
    while let Some(chunk) = bytes.try_next().await? {
        sample.extend_from_slice(&chunk);
        if sample.len() > SAMPLE_BYTES {
            let end = (sample[..SAMPLE_BYTES].iter()).rposition(|byte| b"\r\n".contains(byte));
            sample.truncate(end.map_or(SAMPLE_BYTES, |end| end + 1));
            break;
        }
    }
    Ok(sample)
}
