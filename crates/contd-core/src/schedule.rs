//! The scheduler of one run, as a pure function: a state and an input give actions.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::pipeline::{Graph, Job, Pipeline, When};
use crate::record::{JobState, RunState};

/// Reasons to stop a run, weakest first. A repeated or weaker one does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    /// The daemon is leaving.
    Interrupt,
    Cancel,
    /// A cancel with no grace period.
    Kill,
}

impl Stop {
    pub fn run_state(self) -> RunState {
        match self {
            Self::Interrupt => RunState::Interrupted,
            Self::Cancel | Self::Kill => RunState::Cancelled,
        }
    }

    /// What becomes of a job that had not started.
    pub fn queued_job_state(self) -> JobState {
        match self {
            Self::Interrupt => JobState::Skipped,
            Self::Cancel | Self::Kill => JobState::Cancelled,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// The daemon's pool has a slot for this run.
    Slot,
    Ended {
        job: usize,
        state: JobState,
    },
    Stop(Stop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Start {
        job: usize,
    },
    /// The job ends without having started.
    Settle {
        job: usize,
        state: JobState,
    },
    /// Tell the running jobs.
    Stop(Stop),
    Finish(RunState),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting { on: usize },
    Ready,
    Running,
    Ended,
}

pub struct Schedule<'a> {
    graph: &'a Graph,
    jobs: &'a [Job],
    phases: Vec<Phase>,
    /// For each node, whether it or anything it waits for has failed.
    is_after_failure: Vec<bool>,
    /// Longest path first, then in the order of the file.
    ready: BinaryHeap<(usize, Reverse<usize>)>,
    free: usize,
    unfinished: usize,
    failed: bool,
    stop: Option<Stop>,
}

impl<'a> Schedule<'a> {
    /// Also returns what happens before any input.
    pub fn new(
        Pipeline { jobs, graph, .. }: &'a Pipeline,
        parallelism: usize,
    ) -> (Self, Vec<Action>) {
        let waiting = |node| Phase::Waiting { on: graph.waits_for(node).len() };
        let mut schedule = Self {
            graph,
            jobs,
            is_after_failure: vec![false; graph.node_count()],
            phases: (0..graph.node_count()).map(waiting).collect(),
            ready: BinaryHeap::new(),
            free: parallelism,
            unfinished: graph.job_count(),
            failed: false,
            stop: None,
        };
        let mut actions = Vec::new();
        for node in (0..graph.node_count()).filter(|&node| graph.waits_for(node).is_empty()) {
            if !schedule.admit(node, &mut actions) {
                schedule.end(node, &mut actions);
            }
        }
        actions.extend(schedule.finish());
        (schedule, actions)
    }

    /// Whether [`Input::Slot`] would start a job.
    pub fn wants_slot(&self) -> bool {
        self.free > 0 && !self.ready.is_empty()
    }

    pub fn step(&mut self, input: Input) -> Vec<Action> {
        let mut actions = Vec::new();
        if self.unfinished == 0 {
            return actions;
        }
        match input {
            Input::Slot if self.free > 0 => {
                if let Some((_, Reverse(job))) = self.ready.pop() {
                    self.phases[job] = Phase::Running;
                    self.free -= 1;
                    actions.push(Action::Start { job });
                }
            }
            Input::Ended { job, state } if self.phases[job] == Phase::Running => {
                self.free += 1;
                let is_allowed = state.is_failure() && self.jobs[job].allow_failure;
                let has_failed =
                    !(is_allowed || matches!(state, JobState::Passed | JobState::Skipped));
                self.failed |= has_failed;
                self.is_after_failure[job] |= has_failed;
                self.end(job, &mut actions);
            }
            Input::Stop(stop) if Some(stop) > self.stop => {
                self.stop = Some(stop);
                self.ready.clear();
                actions.push(Action::Stop(stop));
                for job in 0..self.graph.job_count() {
                    if matches!(self.phases[job], Phase::Waiting { .. } | Phase::Ready) {
                        self.phases[job] = Phase::Ended;
                        self.unfinished -= 1;
                        actions.push(Action::Settle { job, state: stop.queued_job_state() });
                    }
                }
            }
            Input::Slot | Input::Ended { .. } | Input::Stop(_) => {}
        }
        actions.extend(self.finish());
        actions
    }

    fn finish(&self) -> Option<Action> {
        let unstopped = if self.failed { RunState::Failed } else { RunState::Passed };
        (self.unfinished == 0).then(|| Action::Finish(self.stop.map_or(unstopped, Stop::run_state)))
    }

    /// For a node with nothing left to wait for. Returns whether it is a job that is to run.
    fn admit(&mut self, node: usize, actions: &mut Vec<Action>) -> bool {
        let Some(job) = self.jobs.get(node) else { return false };
        let is_to_run = match job.when {
            When::OnSuccess => !self.is_after_failure[node],
            When::OnFailure => self.is_after_failure[node],
            When::Always => true,
            When::Manual => false,
        };
        if is_to_run {
            self.phases[node] = Phase::Ready;
            self.ready.push((self.graph.height(node), Reverse(node)));
        } else {
            actions.push(Action::Settle { job: node, state: JobState::Skipped });
        }
        is_to_run
    }

    /// Ends `node`, and with it every barrier and skipped job that has nothing left to wait for.
    fn end(&mut self, node: usize, actions: &mut Vec<Action>) {
        let mut ended = vec![node];
        while let Some(node) = ended.pop() {
            self.phases[node] = Phase::Ended;
            self.unfinished -= usize::from(self.graph.is_job(node));
            for &next in self.graph.blocks(node) {
                let Phase::Waiting { on } = &mut self.phases[next] else { continue };
                *on -= 1;
                self.is_after_failure[next] |= self.is_after_failure[node];
                if *on == 0 && !self.admit(next, actions) {
                    ended.push(next);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pipeline(jobs: &str) -> Pipeline {
        Pipeline::parse(&format!("defaults: {{image: host, script: x}}\njobs:\n{jobs}")).unwrap()
    }

    #[test]
    fn the_longest_path_starts_first() {
        let pipeline = pipeline("  short: {}\n  long: {}\n  after: {needs: [long]}");
        let (mut schedule, _) = Schedule::new(&pipeline, 1);
        assert_eq!(schedule.step(Input::Slot), [Action::Start { job: 1 }]);
        assert!(!schedule.wants_slot());
    }

    #[test]
    fn a_repeated_or_weaker_stop_does_nothing() {
        let pipeline = pipeline("  only: {}");
        let (mut schedule, _) = Schedule::new(&pipeline, 1);
        schedule.step(Input::Slot);
        assert_eq!(schedule.step(Input::Stop(Stop::Cancel)), [Action::Stop(Stop::Cancel)]);
        assert_eq!(schedule.step(Input::Stop(Stop::Cancel)), []);
        assert_eq!(schedule.step(Input::Stop(Stop::Interrupt)), []);
        assert_eq!(schedule.step(Input::Stop(Stop::Kill)), [Action::Stop(Stop::Kill)]);
        let ended = Input::Ended { job: 0, state: JobState::Cancelled };
        assert_eq!(schedule.step(ended), [Action::Finish(RunState::Cancelled)]);
    }

    proptest! {
        #![proptest_config(crate::seeded!(512))]

        #[test]
        fn every_job_ends_once_and_starts_just_when_its_dependencies_and_its_when_allow(
            rules in prop::collection::vec((prop::sample::select(&["on_success", "on_success", "always", "on_failure", "manual"][..]), prop::bool::weighted(0.2)), 12),
            jobs in prop::collection::vec((0..2usize, prop::option::of(any::<u16>()), prop::bool::weighted(0.8)), 1..12),
            parallelism in 1..4usize,
            picks in prop::collection::vec(any::<usize>(), 12),
            cancel_at in 0..24usize,
        ) {
            let mut stage = 0;
            let mut text = String::new();
            for (index, (step, needs, _)) in jobs.iter().enumerate() {
                stage += step;
                let needs = needs.map_or(String::new(), |mask| {
                    let names = (0..index).filter(|bit| mask >> bit & 1 == 1).map(|bit| format!("j{bit}"));
                    format!(", needs: [{}]", names.collect::<Vec<_>>().join(", "))
                });
                let (when, allowed) = rules[index];
                text += &format!("  j{index}: {{stage: s{stage}, when: {when}, allow_failure: {allowed}{needs}}}\n");
            }
            let pipeline = pipeline(&text);
            let (mut schedule, mut first) = Schedule::new(&pipeline, parallelism);
            let counts_as_failed = |states: &[JobState], job: usize| states[job] == JobState::Failed && !rules[job].1;
            let mut states = vec![JobState::Queued; jobs.len()];
            let mut running = Vec::new();
            let mut cancelled = false;
            let mut turn = 0;
            let finish = 'run: loop {
                turn += 1;
                let input = if !first.is_empty() {
                    Input::Ended { job: 0, state: JobState::Passed }
                } else if turn == cancel_at {
                    cancelled = true;
                    Input::Stop(Stop::Cancel)
                } else if schedule.wants_slot() {
                    Input::Slot
                } else {
                    prop_assert!(!running.is_empty(), "stuck");
                    let job: usize = running.swap_remove(picks[turn % 12] % running.len());
                    states[job] = if jobs[job].2 { JobState::Passed } else { JobState::Failed };
                    Input::Ended { job, state: states[job] }
                };
                for action in if first.is_empty() { schedule.step(input) } else { std::mem::take(&mut first) } {
                    let clear = |job: usize| {
                        let dependencies = pipeline.graph.dependencies(job);
                        let has_failed = dependencies.iter().any(|&other| counts_as_failed(&states, other));
                        dependencies.iter().all(|&other| states[other].has_ended())
                            && matches!((rules[job].0, has_failed), ("always", _) | ("on_success", false) | ("on_failure", true))
                    };
                    match action {
                        Action::Start { job } => {
                            prop_assert!(clear(job) && !cancelled && states[job] == JobState::Queued);
                            states[job] = JobState::Running;
                            running.push(job);
                            prop_assert!(running.len() <= parallelism);
                        }
                        Action::Settle { job, state } => {
                            prop_assert!((cancelled || !clear(job)) && states[job] == JobState::Queued);
                            states[job] = state;
                        }
                        Action::Stop(_) => prop_assert!(cancelled),
                        Action::Finish(state) => break 'run state,
                    }
                }
            };
            prop_assert!(states.iter().all(|state| state.has_ended()));
            let expected = match (cancelled, (0..jobs.len()).all(|job| !counts_as_failed(&states, job))) {
                (true, _) => RunState::Cancelled,
                (false, true) => RunState::Passed,
                (false, false) => RunState::Failed,
            };
            prop_assert_eq!(finish, expected);
        }
    }
}
