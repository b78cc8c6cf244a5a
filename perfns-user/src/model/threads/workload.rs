//! Finds a workload's name in those of its pods, as Kubernetes' controllers make them.

/// Kubernetes leaves vowels, and the digits that look like them, out of what it makes up.
const RANDOM_LETTERS: &str = "bcdfghjklmnpqrstvwxz2456789";
const RANDOM_SUFFIX_LEN: usize = 5;
/// A ReplicaSet's hash is a decimal number whose digits have been mapped to these.
const HASH_LETTERS: &str = "456789bcdf";
/// A CronJob names its jobs by the minutes since 1970.
const MINUTES_LEN: usize = 8;

pub fn of_pod(pod: &str) -> &str {
    let is_of = |word: &str, letters: &str| word.chars().all(|letter| letters.contains(letter));
    let is_number = |word: &str| !word.is_empty() && is_of(word, "0123456789");
    let is_random = |word: &str| word.len() == RANDOM_SUFFIX_LEN && is_of(word, RANDOM_LETTERS);
    let is_of_owner = |word: &str| {
        ((6..=10).contains(&word.len()) && is_of(word, HASH_LETTERS))
            || (word.len() == MINUTES_LEN && is_number(word))
    };
    match pod.rsplit_once('-') {
        Some((owner, suffix)) if is_random(suffix) => {
            owner.rsplit_once('-').filter(|(_, word)| is_of_owner(word)).map_or(owner, |it| it.0)
        }
        Some((set, ordinal)) if is_number(ordinal) && ordinal.len() < RANDOM_SUFFIX_LEN => set,
        _ => pod,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_a_controller_has_added_is_dropped() {
        for (pod, workload) in [
            ("web-shop-7d4b9c8f6d-x2k9p", "web-shop"),
            ("kube-proxy-8zq5n", "kube-proxy"),
            ("postgres-2", "postgres"),
            ("backup-29971380-tlm7w", "backup"),
            ("debug-shell", "debug-shell"),
            ("api-server-v2-qwx7z", "api-server-v2"),
        ] {
            assert_eq!(super::of_pod(pod), workload);
        }
    }
}
