//! Whole requests, one at a time and from many tasks.

use std::sync::Arc;

use tokio::runtime::{Builder, Handle};

use super::Scale;
use crate::Result;
use crate::client::{Gpu, Way};
use crate::job::{SMALL, SMALL_KIB, advanced, small_input};
use crate::meter::{Figures, Table};
use crate::request::{KERNEL_MICROS, Server};

const TASKS: u32 = 64;

/// A contender, and the input of which each of its requests takes a copy.
struct Customer {
    server: Server,
    input: Vec<u32>,
    has_results: bool,
}

impl Customer {
    fn each(gpu: &Gpu, ways: &[Way]) -> Result<Vec<Arc<Self>>> {
        let customer = |&way| {
            Ok(Arc::new(Self {
                server: gpu.server(way)?,
                input: small_input(),
                has_results: gpu.driver().runs_kernels(),
            }))
        };
        ways.iter().map(customer).collect()
    }

    /// Makes a request, and checks one element, which takes no time to speak of.
    async fn ask(&self, salt: u32) -> Result<Vec<u32>> {
        let output = self.server.request(self.input.clone(), salt).await?;
        if self.has_results && output[SMALL - 1] != advanced(self.input[SMALL - 1], salt) {
            return Err("a request got a wrong answer".into());
        }
        Ok(output)
    }

    /// Makes a request, and checks every element.
    async fn audit(&self, gpu: &Gpu) -> Result {
        let output = self.ask(u32::MAX).await?;
        gpu.check(&self.input, &output, |input| advanced(input, u32::MAX))
    }
}

/// Every contender, with `baseline` first.
fn ways(gpu: &Gpu, baseline: [Way; 2]) -> Vec<Way> {
    [baseline.to_vec(), gpu.async_ways()].concat()
}

pub(super) async fn single(gpu: &Gpu, scale: Scale) -> Result<Vec<Figures>> {
    let ways = ways(gpu, [Way::Raw, Way::Asleep]);
    let (mut table, customers) = (Table::new(&ways), Customer::each(gpu, &ways)?);
    let mut salt = 0;
    for _ in 0..scale.rounds {
        for (row, customer) in customers.iter().enumerate() {
            let work = async || {
                salt += 1;
                customer.ask(salt).await.map(drop)
            };
            table.round(row, scale.trips / 5, work).await?;
            customer.audit(gpu).await?;
        }
    }
    let title = format!(
        "A request: a new stream, two new buffers of {SMALL_KIB} KiB, an upload from a Vec, \
         a kernel of {KERNEL_MICROS} µs, a download"
    );
    Ok(table.report(&title, 1, "requests"))
}

pub(super) async fn tasks(gpu: &Gpu, scale: Scale, multi_thread: bool) -> Result<Vec<Figures>> {
    if !multi_thread {
        return tasks_on(gpu, scale, &Handle::current(), "current-thread").await;
    }
    let runtime = Builder::new_multi_thread().build()?;
    let figures = tasks_on(gpu, scale, runtime.handle(), "multi-thread").await;
    // A plain drop would block, which is not allowed within another runtime.
    runtime.shutdown_background();
    figures
}

async fn tasks_on(gpu: &Gpu, scale: Scale, runtime: &Handle, kind: &str) -> Result<Vec<Figures>> {
    let ways = ways(gpu, [Way::Asleep, Way::Raw]);
    let (mut table, customers) = (Table::new(&ways), Customer::each(gpu, &ways)?);
    let each = scale.requests;
    for _ in 0..scale.rounds.div_ceil(3) {
        for (row, customer) in customers.iter().enumerate() {
            let work = async || runtime.spawn(batch(customer.clone(), each)).await?;
            table.round(row, scale.runs.div_ceil(2), work).await?;
            customer.audit(gpu).await?;
        }
    }
    let title = format!("{TASKS} tasks of {each} whole requests, on a {kind} runtime");
    Ok(table.report(&title, (TASKS * each) as usize, "requests"))
}

/// Has every task make `count` requests in a row. No two of all the requests have the same salt.
async fn batch(customer: Arc<Customer>, count: u32) -> Result {
    let spawn = |task| {
        let customer = customer.clone();
        tokio::spawn(async move {
            for salt in task * count..(task + 1) * count {
                customer.ask(salt).await?;
            }
            Result::<()>::Ok(())
        })
    };
    for task in Vec::from_iter((0..TASKS).map(spawn)) {
        task.await??;
    }
    Ok(())
}
