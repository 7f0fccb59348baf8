//! The host names of a worktree's stack, such as `api.shop-fix-ui.localhost`.
//!
//! Browsers take `localhost` for a public suffix. So the label before it is a *site*, whose services share cookies
//! with each other and with nobody else. Every other route has a single label, and so never has one of these names.

use std::path::Path;

use super::slug;
use crate::model::names::{Name, short_hash};
use crate::model::place::Place;

const MAX_REPOSITORY: usize = 24;
/// This leaves room for a digest within the 63 bytes of a label.
const MAX_WORDS: usize = 48;
const DIGEST_LENGTH: usize = 5;
/// A label with a digest can be taken too, by a folder of that very name or by a damaged claim.
const DIGEST_TRIES: u8 = 3;

/// The folder that a place's site stands for: its worktree, or outside git its own.
pub(crate) fn site_folder(place: &Place) -> &str {
    place.git.as_ref().map_or(place.path(), |git| &git.worktree.path)
}

/// The labels that a place's site may have, best first.
pub(crate) fn site_labels(place: &Place) -> Vec<String> {
    let folder = site_folder(place);
    let repository = place.git.as_ref().map(|git| Path::new(&git.repository));
    with_digests(vec![site_words(Path::new(folder), repository)], folder)
}

/// The labels that a service may have within its site, best first. A worktree can have several `tenure.toml` files, and
/// names such as `my_api` and `my-api` read alike.
pub(crate) fn service_labels(name: &Name, place: &Place) -> Vec<String> {
    let mut labels = vec![slug(name.as_str(), MAX_WORDS)];
    let subfolder = place.path().strip_prefix(site_folder(place)).unwrap_or_default();
    if !subfolder.is_empty() {
        labels.push(slug(&format!("{name}-{}", last_words(Path::new(subfolder))), MAX_WORDS));
    }
    with_digests(labels, &format!("{name}:{subfolder}"))
}

fn with_digests(mut labels: Vec<String>, identity: &str) -> Vec<String> {
    for attempt in 0..DIGEST_TRIES {
        let digest = short_hash(&[&[attempt], identity.as_bytes()].concat(), DIGEST_LENGTH);
        labels.push(format!("{}-{digest}", labels[0]));
    }
    labels
}

/// A main worktree goes by its folder. A linked one has the repository's name in front, unless it starts with that.
fn site_words(folder: &Path, git_folder: Option<&Path>) -> String {
    let or_default = |words: String| if words.is_empty() { "worktree".to_owned() } else { words };
    let own = or_default(last_words(folder));
    let Some(git_folder) = git_folder.filter(|git_folder| git_folder.parent() != Some(folder)) else { return own };
    let repository = repository_words(git_folder);
    // Some tools give every worktree the repository's name, each in a folder of its own.
    let own = if own == repository { or_default(last_words(folder.parent().unwrap_or(folder))) } else { own };
    if own.starts_with(&format!("{repository}-")) {
        return own;
    }
    slug(&format!("{}-{own}", slug(&repository, MAX_REPOSITORY)), MAX_WORDS)
}

/// It is `shop` for each of `shop/.git`, `shop/.bare` and `shop.git`.
fn repository_words(git_folder: &Path) -> String {
    let name = git_folder.file_name().unwrap_or_default().to_string_lossy();
    match git_folder.parent() {
        Some(parent) if name.starts_with('.') => last_words(parent),
        _ => words(name.strip_suffix(".git").unwrap_or(&name)),
    }
}

fn last_words(folder: &Path) -> String {
    words(&folder.file_name().unwrap_or_default().to_string_lossy())
}

/// Common Latin letters lose their accents, and other scripts are left out.
fn words(text: &str) -> String {
    const LETTERS: [(&str, &str); 19] = [
        ("àáâãäåāăą", "a"),
        ("æ", "ae"),
        ("çćč", "c"),
        ("ďđð", "d"),
        ("èéêëēėęě", "e"),
        ("ğ", "g"),
        ("ìíîïīı", "i"),
        ("ł", "l"),
        ("ñńň", "n"),
        ("òóôõöøōő", "o"),
        ("œ", "oe"),
        ("ř", "r"),
        ("śşšș", "s"),
        ("ß", "ss"),
        ("ţťț", "t"),
        ("þ", "th"),
        ("ùúûüūůű", "u"),
        ("ýÿ", "y"),
        ("źżž", "z"),
    ];
    let mut plain = String::new();
    for c in text.to_lowercase().chars() {
        match LETTERS.iter().find(|(accented, _)| accented.contains(c)) {
            Some((_, letters)) => plain += letters,
            // macOS writes an accent as a character of its own, after the letter.
            None if ('\u{300}'..='\u{36f}').contains(&c) => {}
            None => plain.push(c),
        }
    }
    slug(&plain, MAX_WORDS)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::place::Checkout;
    use crate::model::route::Host;

    fn place(worktree: &str, subfolder: &str, repository: &str) -> Place {
        let git = Checkout { worktree: Place::unseen(worktree).folder, repository: repository.into() };
        Place { git: Some(git), ..Place::unseen(&format!("{worktree}{subfolder}")) }
    }

    #[test]
    fn a_site_reads_like_its_repository_and_folder() {
        for (worktree, repository, label) in [
            ("/src/shop", "/src/shop/.git", "shop"),
            ("/src/shop-fix-ui", "/src/shop/.git", "shop-fix-ui"),
            ("/src/shop.fix_ui", "/src/shop/.git", "shop-fix-ui"),
            ("/src/shop/.claude/worktrees/fix-ui", "/src/shop/.git", "shop-fix-ui"),
            ("/src/shopping", "/src/shop/.git", "shop-shopping"),
            ("/home/me/.codex/worktrees/a1b2/shop", "/src/shop/.git", "shop-a1b2"),
            ("/src/shop/main", "/src/shop/.bare", "shop-main"),
            ("/src/main", "/src/shop.git", "shop-main"),
            ("/src/My Café (2)", "/src/My Café (2)/.git", "my-cafe-2"),
            ("/src/Bu\u{308}cher", "/src/Bu\u{308}cher/.git", "bucher"),
            ("/src/xn--a", "/src/xn--a/.git", "xn-a"),
            ("/src/店", "/src/店/.git", "worktree"),
            ("/src/修正", "/src/shop/.git", "shop-worktree"),
        ] {
            assert_eq!(site_labels(&place(worktree, "/web", repository))[0], label, "{worktree}");
        }
    }

    /// People bookmark these.
    #[test]
    fn a_digest_stays_the_same_between_releases() {
        let place = place("/src/shop", "/apps/admin", "/src/shop/.git");
        assert_eq!(site_labels(&place)[1], "shop-bf5yb");
        assert_eq!(service_labels(&"My_web".parse().unwrap(), &place)[..3], ["my-web", "my-web-admin", "my-web-x2ts4"]);
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(256))]

        #[test]
        fn every_folder_and_name_give_a_valid_host(
            worktree in "/.{0,100}",
            subfolder in "(/.{1,100})?",
            repository in "/.{0,100}",
            name in "[a-zA-Z][a-zA-Z0-9._-]{0,63}",
        ) {
            let place = place(&worktree, &subfolder, &repository);
            for site in site_labels(&place) {
                for service in service_labels(&name.parse().unwrap(), &place) {
                    let host = format!("{service}.{site}");
                    let authority = format!("{host}.localhost:81");
                    prop_assert_eq!(Host::parse(&authority, 81), Host::InStack(&host));
                    let has_stray_hyphen = ["--", "-.", ".-"].iter().any(|stray| format!(".{host}.").contains(stray));
                    prop_assert!(!has_stray_hyphen && host == host.to_lowercase());
                }
            }
        }
    }
}
