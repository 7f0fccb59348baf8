//! One digest of the content of a service's `sources`.
//!
//! Files are read only if their stamps differ from those in a cache beside the service's log. The
//! cache only saves time: without it the digest is the same. Likewise, no folder is listed again while
//! all stamps are as they were.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::files;
use tenure_sys::log::LogFailure;

use super::batch::{self, Batch};
use super::content::{self, Stamp};
use super::walk::Listing;
use crate::model::digest::{Digest, Hasher};
use crate::model::fresh::Files;
use crate::model::glob::Glob;
use crate::model::names::{Name, SessionName};
use crate::model::place::Place;
use crate::store::services::ServiceFolder;
use crate::store::{self, Store};

const MAX_BYTES: u64 = 4 << 30;

/// The sources as they are now.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Scan {
    pub digest: Digest,
    /// Why a change may have been missed.
    #[serde(skip)]
    pub doubt: Option<String>,
    /// The digest that they had before this one, and how they differ from that.
    previous: Option<(Digest, Files)>,
}

impl Scan {
    pub fn without_names(self) -> Self {
        Self { previous: None, ..self }
    }

    /// The files that have changed since the sources had the digest `earlier`. They can be named only
    /// if no other scan has seen a third state in between. `None` if nothing has changed.
    pub fn changes_since(&self, earlier: &Digest) -> Option<Files> {
        if self.digest == *earlier {
            return None;
        }
        match &self.previous {
            Some((previous, files)) if previous == earlier => Some(files.clone()),
            _ => Some(Files::default()),
        }
    }
}

/// A service's sources at one moment, with all that it takes to scan them again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub service: ServiceKey,
    pub root: OsString,
    pub globs: Vec<String>,
    pub digest: Digest,
}

/// Names the folder that has the cache.
pub(crate) type ServiceKey = (SessionName, Name, Option<Place>);

impl Baseline {
    /// `None` if nothing has changed, and an error if that can't be told.
    pub fn changes(&self, store: &Store) -> Result<Option<Files>, String> {
        let (session, name, place) = &self.service;
        let folder = store.service_folder(session, name, place.as_ref());
        let now = scan(store, &folder, Path::new(&self.root), &self.globs)?;
        match (now.changes_since(&self.digest), now.doubt) {
            (None, Some(why)) => Err(why),
            (changes, _) => Ok(changes),
        }
    }
}

/// The first line of the cache.
#[derive(Serialize, Deserialize)]
struct Summary {
    /// A digest of the root and the globs.
    request: Digest,
    /// `None` if a file may change again without a new stamp, or could not be read.
    signature: Option<u64>,
    scan: Scan,
}

/// The second line: each batch's folder, whether that was listed, and its names with `/` between them.
type Layout = Vec<(String, bool, String)>;

/// The third line: each file's digest, and its stamp if that can be trusted.
type Digests = BTreeMap<String, (Option<u64>, Digest)>;

/// It fails if a glob is malformed or a limit is passed.
pub(crate) fn scan(store: &Store, service: &ServiceFolder, root: &Path, globs: &[String]) -> Result<Scan, String> {
    let request = Digest::of(globs.iter().map(String::as_bytes).chain([root.as_os_str().as_encoded_bytes()]));
    let mut cache = File::open(service.source_digests()).ok().map(BufReader::new);
    let summary: Option<Summary> = next_line(&mut cache);
    let layout: Option<Layout> = next_line(&mut cache).flatten();
    if let (Some(summary), Some(layout)) = (&summary, layout)
        && summary.request == request
        && summary.signature.is_some_and(|signature| signature == signature_now(root, layout))
    {
        return Ok(summary.scan.clone());
    }

    let globs: Vec<Glob> =
        globs.iter().map(|text| Glob::parse(text)).collect::<Result<_, _>>().map_err(|it| it.to_string())?;
    // The time is taken first, so that a file which is written to during the scan does not count as settled.
    let began = SystemTime::now();
    let listing = Listing::of(root, &globs, store.home())?;
    let signature = batch::signature(&listing.batches);
    if let Some(summary) = &summary
        && summary.request == request
        && summary.signature == Some(signature)
    {
        return Ok(Scan { doubt: listing.doubt, ..summary.scan.clone() });
    }
    let known: Digests = next_line(&mut cache).unwrap_or_default();
    let (digests, unreadable) = read_files(root, &listing, &known, began)?;

    let digest = combine(&digests);
    let previous = match summary {
        Some(summary) if summary.scan.digest == digest => summary.scan.previous,
        Some(summary) => Some((summary.scan.digest, differences(&known, &digests))),
        None => None,
    };
    let is_settled =
        unreadable.is_none() && listing.batches.iter().flat_map(Batch::all_stamps).all(|it| it.is_settled(began));
    let layout = if is_settled { layout_of(root, &listing) } else { None };
    let scan = Scan { digest, doubt: listing.doubt.or(unreadable), previous };
    let summary = Summary { request, signature: is_settled.then_some(signature), scan };
    if let [Ok(first), Ok(second), Ok(third)] =
        [serde_json::to_vec(&summary), serde_json::to_vec(&layout), serde_json::to_vec(&digests)]
    {
        // If this fails, as in a sandbox, the next scan reads the changed files again.
        store::replace(&service.source_digests(), &[first, second, third].join(&b'\n')).log_failure();
    }
    Ok(summary.scan)
}

fn signature_now(root: &Path, layout: Layout) -> u64 {
    let (batches, ()) = batch::stamp_all(root, |hand_over| {
        for (folder, is_listed, names) in layout {
            let mut batch = Batch::new(folder.into(), is_listed);
            batch.files = names.split_terminator('/').map(|name| (name.into(), None)).collect();
            hand_over(batch);
        }
    });
    batch::signature(&batches)
}

/// `None` if a new file could appear without a new stamp on any of these, or a name is not text.
fn layout_of(root: &Path, listing: &Listing) -> Option<Layout> {
    if listing.doubt.is_some() || listing.has_dangling_link {
        return None;
    }
    let mut layout = Layout::new();
    for batch in &listing.batches {
        if batch.is_listed && !files::folder_times_are_reliable(&root.join(&batch.folder)) {
            return None;
        }
        let names: Vec<&str> = batch.files.iter().map(|(name, _)| name.to_str()).collect::<Option<_>>()?;
        layout.push((batch.folder.to_str()?.into(), batch.is_listed, names.join("/")));
    }
    Some(layout)
}

fn next_line<T: DeserializeOwned>(cache: &mut Option<BufReader<File>>) -> Option<T> {
    let mut line = Vec::new();
    cache.as_mut()?.read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}

/// Returns the digests, and the error for the first file that could not be read.
fn read_files(
    root: &Path,
    listing: &Listing,
    known: &Digests,
    began: SystemTime,
) -> Result<(Digests, Option<String>), String> {
    if listing.batches.iter().flat_map(Batch::file_stamps).map(Stamp::bytes_to_read).sum::<u64>() > MAX_BYTES {
        return Err("its sources are larger than 4 GiB; narrow the globs".into());
    }
    let (mut digests, mut unreadable) = (Digests::new(), None);
    for batch in &listing.batches {
        for (name, stamp) in &batch.files {
            let Some(stamp) = *stamp else { continue };
            let path = batch.folder.join(name);
            let key = content::name(&path);
            let entry = match known.get(&key) {
                Some(entry) if entry.0 == Some(stamp.hash) => entry.clone(),
                _ => match content::digest(&root.join(&path), stamp) {
                    Ok(digest) => (stamp.is_settled(began).then_some(stamp.hash), digest),
                    Err(error) if batch::is_absence(&error) => continue,
                    Err(error) => {
                        unreadable.get_or_insert(format!("cannot read {}: {error}", root.join(&path).display()));
                        // An edit of it can still be seen, and restart the service.
                        (None, stamp.as_digest())
                    }
                },
            };
            digests.insert(key, entry);
        }
    }
    Ok((digests, unreadable))
}

fn combine(digests: &Digests) -> Digest {
    let mut hasher = Hasher::default();
    for (path, (_, digest)) in digests {
        hasher.add_field(path);
        hasher.add_field(digest.as_str());
    }
    hasher.finish()
}

fn differences(before: &Digests, now: &Digests) -> Files {
    let mut files = Files::default();
    for (path, (_, digest)) in now {
        if before.get(path).is_none_or(|(_, earlier)| earlier != digest) {
            files.add(path);
        }
    }
    for path in before.keys() {
        if !now.contains_key(path) {
            files.add(path);
        }
    }
    files
}
