//! Lays a run's jobs out in columns, each job to the right of all it waits for.

use std::collections::BTreeMap;
use std::fmt::Write;

/// A larger graph is no help, and costs the cube of its size.
const MAX_JOBS: usize = 200;
const WIDTH: i32 = 216;
const HEIGHT: i32 = 40;
const GUTTER: i32 = 56;
const GAP: i32 = 12;
const MARGIN: i32 = 4;

pub(crate) struct Graph {
    pub width: i32,
    pub height: i32,
    /// The top left corner of each job.
    pub places: Vec<(i32, i32)>,
    /// As an SVG path.
    pub edges: String,
}

/// Whether each job is one that `node` waits for, directly or not.
fn ancestors<'a>(
    node: usize,
    waits: &[Vec<usize>],
    jobs: usize,
    known: &'a mut [Option<Vec<bool>>],
) -> &'a [bool] {
    if known[node].is_none() {
        let mut all = vec![false; jobs];
        for &earlier in &waits[node] {
            all.iter_mut()
                .zip(ancestors(earlier, waits, jobs, known))
                .for_each(|(all, one)| *all |= one);
            all.get_mut(earlier).into_iter().for_each(|is_job| *is_job = true);
        }
        known[node] = Some(all);
    }
    known[node].as_deref().unwrap_or_default()
}

/// For each job, its column, and the jobs it waits for that no other of those implies.
fn reduce(waits: &[Vec<usize>], jobs: usize) -> Vec<(usize, Vec<usize>)> {
    let mut known = vec![None; waits.len()];
    let before: Vec<_> =
        (0..jobs).map(|job| ancestors(job, waits, jobs, &mut known).to_vec()).collect();
    let all_of =
        |job: usize| before[job].iter().enumerate().filter(|(_, is)| **is).map(|(other, _)| other);
    let mut order: Vec<_> = (0..jobs).collect();
    order.sort_by_cached_key(|&job| all_of(job).count());
    let mut reduced = vec![(0, Vec::new()); jobs];
    for job in order {
        let direct: Vec<_> =
            all_of(job).filter(|&one| !all_of(job).any(|other| before[other][one])).collect();
        reduced[job] = (direct.iter().map(|&one| reduced[one].0 + 1).max().unwrap_or(0), direct);
    }
    reduced
}

impl Graph {
    pub(crate) fn new(waits: &[Vec<usize>], jobs: usize) -> Option<Self> {
        let reduced = (2..=MAX_JOBS).contains(&jobs).then(|| reduce(waits, jobs))?;
        let mut graph =
            Self { width: 0, height: 0, places: vec![(0, 0); jobs], edges: String::new() };
        // By job, the height at which its line leaves the column before.
        let mut lines = BTreeMap::<usize, i32>::new();
        for column in 0..=reduced.iter().map(|(column, _)| *column).max()? {
            let left = MARGIN + column as i32 * (WIDTH + GUTTER);
            // Jobs that wait for the same share a junction. A line that passes through gets a lane.
            let mut rows = BTreeMap::<(&[usize], bool), Vec<usize>>::new();
            for (job, (own, sources)) in
                reduced.iter().enumerate().filter(|(_, (own, _))| *own >= column)
            {
                if *own == column {
                    rows.entry((sources, false)).or_default().push(job);
                } else {
                    rows.extend(
                        sources
                            .chunks(1)
                            .filter(|source| reduced[source[0]].0 < column)
                            .map(|source| ((source, true), Vec::new())),
                    );
                }
            }
            let middle = |sources: &[usize]| {
                sources.iter().map(|source| lines[source]).sum::<i32>()
                    / sources.len().max(1) as i32
            };
            let mut rows: Vec<_> = rows.into_iter().collect();
            rows.sort_by_key(|((sources, _), _)| middle(sources));
            let (mut top, mut leaving) = (MARGIN, BTreeMap::new());
            for ((sources, is_lane), members) in rows {
                let height = (members.len() as i32 * (HEIGHT + GAP) - GAP).max(0);
                top = top.max(middle(sources) - height / 2);
                let junction = match (sources, &members[..]) {
                    ([source], _) => (left - GUTTER, lines[source]),
                    (_, [_]) => (left, top + height / 2),
                    _ => (left - GUTTER / 2, top + height / 2),
                };
                sources
                    .iter()
                    .for_each(|source| graph.join((left - GUTTER, lines[source]), junction));
                if is_lane {
                    graph.join(junction, (left, top));
                    graph.join((left, top), (left + WIDTH, top));
                    leaving.insert(sources[0], top);
                }
                for (job, top) in members.into_iter().zip((top..).step_by((HEIGHT + GAP) as usize))
                {
                    graph.places[job] = (left, top);
                    leaving.insert(job, top + HEIGHT / 2);
                    if !sources.is_empty() {
                        graph.join(junction, (left, top + HEIGHT / 2));
                    }
                }
                top += height + GAP;
            }
            (graph.width, graph.height) =
                (left + WIDTH + MARGIN, graph.height.max(top - GAP + MARGIN));
            lines = leaving;
        }
        Some(graph)
    }

    fn join(&mut self, from @ (x1, y1): (i32, i32), to @ (x2, y2): (i32, i32)) {
        let half = (x1 + x2) / 2;
        if from != to {
            let _ = write!(self.edges, "M{x1} {y1}C{half} {y1} {half} {y2} {x2} {y2}");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_barrier_and_an_implied_edge_leave_no_line() {
        assert_eq!(
            reduce(&[vec![], vec![0], vec![0, 3], vec![1]], 3),
            [(0, vec![]), (1, vec![0]), (2, vec![1])]
        );
    }

    proptest! {
        #![proptest_config(contd_core::seeded!(300))]

        #[test]
        fn no_jobs_overlap_and_each_follows_what_it_waits_for(picks in prop::collection::vec(prop::collection::vec(0..99usize, 0..4), 2..14)) {
            let waits: Vec<Vec<_>> = picks.iter().enumerate().map(|(job, picks)| picks.iter().filter_map(|pick| pick.checked_rem(job)).collect()).collect();
            let Graph { places, width, height, .. } = Graph::new(&waits, waits.len()).unwrap();
            for (job, &(x, y)) in places.iter().enumerate() {
                prop_assert!(y >= 0 && x + WIDTH <= width && y + HEIGHT <= height);
                prop_assert!(waits[job].iter().all(|&earlier| places[earlier].0 < x));
                prop_assert!(places[..job].iter().all(|other| other.0 != x || (other.1 - y).abs() >= HEIGHT));
            }
        }
    }
}
