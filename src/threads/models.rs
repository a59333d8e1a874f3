//! loom models of the pool: no queued job is ever left with nobody to run it.

use std::sync::Arc;

use super::spin::WORKER_SPIN;
use super::sync::model::{self, Alarm, World, check};
use super::{Job, Worker, WorkerPool, spawn, start};

const WORLD: World = World {
    preemptions: Some(3),
    workers: 3,
    timeouts: false,
};

/// Queues a job, and gives the alarm that it rings.
fn job() -> Arc<Alarm> {
    let done = Arc::new(Alarm::default());
    let ring = done.clone();
    spawn(move || ring.ring());
    done
}

#[test]
fn job_is_run_whenever_in_a_workers_way_to_sleep_it_comes() {
    check(WORLD, || {
        start().unwrap();
        job().wait();
        job().wait();
    });
}

#[test]
fn jobs_from_two_threads_are_both_run() {
    let world = World {
        preemptions: Some(2),
        ..WORLD
    };
    check(world, || {
        start().unwrap();
        let other = model::spawn(|| job().wait());
        job().wait();
        other.join().unwrap();
    });
}

#[test]
fn job_that_blocks_does_not_hold_up_the_next() {
    check(WORLD, || {
        start().unwrap();
        let (released, done) = (Arc::new(Alarm::default()), Arc::new(Alarm::default()));
        let (wait, ring) = (released.clone(), done.clone());
        spawn(move || {
            wait.wait();
            ring.ring();
        });
        spawn(move || released.ring());
        done.wait();
    });
}

/// A job of a pool that borrows its threads. It lingers, then waits for one alarm and rings another.
struct Lingering(Option<Arc<Alarm>>, Arc<Alarm>);

impl Job for Lingering {
    fn run(self, worker: &mut Worker<'_, Self>) {
        worker.linger(WORKER_SPIN, || false);
        worker.stop_searching();
        self.0.inspect(|released| released.wait());
        self.1.ring();
    }
}

#[test]
fn job_that_lingers_and_then_blocks_does_not_hold_up_the_next() {
    let world = World {
        preemptions: Some(2),
        ..WORLD
    };
    check(world, || {
        start().unwrap();
        let (pool, [released, done]) = (WorkerPool::borrowing(), <[Arc<Alarm>; 2]>::default());
        pool.push(Lingering(Some(released.clone()), done.clone()));
        pool.push(Lingering(None, released));
        done.wait();
    });
}

#[test]
fn two_pools_share_the_only_thread_that_the_system_gives() {
    let world = World {
        workers: 1,
        timeouts: true,
        ..WORLD
    };
    check(world, || {
        start().unwrap();
        let pools = [WorkerPool::borrowing(), WorkerPool::borrowing()];
        for pool in [&pools[0], &pools[1], &pools[0]] {
            let done = Arc::<Alarm>::default();
            pool.push(Lingering(None, done.clone()));
            done.wait();
        }
    });
}

#[test]
fn busy_pool_gives_way_when_the_system_refuses_another_thread() {
    let world = World {
        workers: 1,
        ..WORLD
    };
    check(world, || {
        start().unwrap();
        let (busy, other) = (WorkerPool::borrowing(), WorkerPool::borrowing());
        let [first, starved, second] = <[Arc<Alarm>; 3]>::default();
        busy.push(Lingering(None, first.clone()));
        first.wait();
        other.push(Lingering(None, starved.clone()));
        busy.push(Lingering(None, second));
        starved.wait();
    });
}

#[test]
fn pool_asks_again_for_a_thread_that_the_system_has_refused() {
    let world = World {
        workers: 1,
        preemptions: Some(2),
        ..WORLD
    };
    check(world, || {
        start().unwrap();
        let pool = WorkerPool::borrowing();
        let [released, done, last] = <[Arc<Alarm>; 3]>::default();
        job().wait();
        pool.push(Lingering(Some(released.clone()), done.clone()));
        pool.push(Lingering(None, released));
        model::allow_workers(3);
        pool.push(Lingering(None, last));
        done.wait();
    });
}

#[test]
fn job_is_run_while_idle_workers_time_out() {
    let world = World {
        preemptions: Some(2),
        timeouts: true,
        ..WORLD
    };
    check(world, || {
        start().unwrap();
        [job(), job()].iter().for_each(|done| done.wait());
        job().wait();
    });
}

#[test]
fn jobs_are_run_when_the_system_refuses_another_thread() {
    let world = World {
        preemptions: Some(2),
        workers: 1,
        ..WORLD
    };
    check(world, || {
        start().unwrap();
        let other = model::spawn(|| job().wait());
        job().wait();
        job().wait();
        other.join().unwrap();
    });
}
