//! All of a process's pools and profilers as one page of metrics.

use super::pool::Summary;
use super::profile::Profile;
use super::prometheus::{Page, label};
use super::{pool_metrics, profile_metrics};

/// Names may repeat and series may not, so each has its number as the label `id`.
pub fn render(pools: &[Summary], profiles: &[(u64, Profile)]) -> String {
    let with_id = |labels: String, id: u64| format!("{labels},{}", label("id", id.to_string()));
    let mut page = Page::default();
    let pools = pools
        .iter()
        .map(|pool| (with_id(pool_metrics::labels(pool), pool.number), pool));
    pool_metrics::write(&mut page, &Vec::from_iter(pools));
    if !profiles.is_empty() {
        let profiles = profiles
            .iter()
            .map(|(id, it)| (with_id(profile_metrics::labels(it), *id), it));
        profile_metrics::write(&mut page, &Vec::from_iter(profiles));
    }
    page.finish()
}
