//! One digest of the content of a service's `sources`.
//!
//! Files are read only if their stamps differ from those in a cache beside the service's log. The
//! cache only saves time: without it the digest is the same.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::SystemTime;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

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
    /// The files that have changed since the sources had the digest `earlier`. They can be named only
    /// if no other scan has seen a third state in between. `None` if nothing has changed.
    pub fn changes_since(&self, earlier: &Digest) -> Option<Files> {
        match &self.previous {
            _ if self.digest == *earlier => None,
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

    /// [`Self::changes`] for the end of a run. It reads no folder if none has a new stamp, which halves the
    /// cost. A file system that does not stamp its folders can hide a new file from this, but not from the next scan.
    pub fn changes_during_run(&self, store: &Store) -> Result<Option<Files>, String> {
        if self.has_same_stamps(store) == Some(true) { Ok(None) } else { self.changes(store) }
    }

    fn has_same_stamps(&self, store: &Store) -> Option<bool> {
        let (session, name, place) = &self.service;
        let mut cache = open_cache(&store.service_folder(session, name, place.as_ref()));
        let summary: Summary = next_line(&mut cache)?;
        let signature = summary.signature.filter(|_| summary.scan.digest == self.digest)?;
        let layout = next_line::<Option<Layout>>(&mut cache)??;
        let (batches, ()) = batch::stamp_all(Path::new(&self.root), |hand_over| {
            for (folder, is_listed, names) in layout {
                let mut batch = Batch::new(folder.into(), is_listed);
                batch.files = names.into_iter().map(|name| (name.into(), None)).collect();
                hand_over(batch);
            }
        });
        Some(batch::signature(&batches) == signature)
    }
}

/// The first line of the cache, which is all that is read while no file has been written to.
#[derive(Serialize, Deserialize)]
struct Summary {
    /// `None` if a file may change again without a new stamp, or could not be read.
    signature: Option<u64>,
    scan: Scan,
}

/// The second line: each batch's folder, whether that was listed, and its names.
type Layout = Vec<(String, bool, Vec<String>)>;

/// The third line: each file's digest, and its stamp if that can be trusted.
type Digests = BTreeMap<String, (Option<u64>, Digest)>;

/// It fails if a glob is malformed or a limit is passed.
pub(crate) fn scan(store: &Store, service: &ServiceFolder, root: &Path, globs: &[String]) -> Result<Scan, String> {
    let globs: Vec<Glob> =
        globs.iter().map(|text| Glob::parse(text)).collect::<Result<_, _>>().map_err(|it| it.to_string())?;
    // Taken first, so that a file which is written to during the scan does not count as settled.
    let began = SystemTime::now();
    let listing = Listing::of(root, &globs, store.home())?;
    let signature = batch::signature(&listing.batches);

    let mut cache = open_cache(service);
    let summary: Option<Summary> = next_line(&mut cache);
    if let Some(summary) = &summary
        && summary.signature == Some(signature)
    {
        return Ok(Scan { doubt: listing.doubt, ..summary.scan.clone() });
    }
    let _layout: Option<IgnoredAny> = next_line(&mut cache);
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
    let layout = layout(&listing);
    let scan = Scan { digest, doubt: listing.doubt.or(unreadable), previous };
    let summary = Summary { signature: is_settled.then_some(signature), scan };
    if let [Ok(first), Ok(second), Ok(third)] =
        [serde_json::to_vec(&summary), serde_json::to_vec(&layout), serde_json::to_vec(&digests)]
    {
        // If this fails, as in a sandbox, the next scan reads the changed files again.
        let _ = store::replace(&service.source_digests(), &[first, second, third].join(&b'\n'));
    }
    Ok(summary.scan)
}

/// `None` if the listing is not whole, or has a name that is not text.
fn layout(listing: &Listing) -> Option<Layout> {
    if listing.doubt.is_some() {
        return None;
    }
    let mut layout = Layout::new();
    for batch in &listing.batches {
        let names = batch.files.iter().map(|(name, _)| name.to_str().map(String::from));
        layout.push((batch.folder.to_str()?.into(), batch.is_listed, names.collect::<Option<_>>()?));
    }
    Some(layout)
}

fn open_cache(service: &ServiceFolder) -> Option<BufReader<File>> {
    File::open(service.source_digests()).ok().map(BufReader::new)
}

fn next_line<T: DeserializeOwned>(cache: &mut Option<BufReader<File>>) -> Option<T> {
    let mut line = Vec::new();
    cache.as_mut()?.read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}

/// Also returns why the first unreadable file is so.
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
