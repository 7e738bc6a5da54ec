//! Time, CPU and memory, as Linux accounts for them.

use std::fs;
use std::time::Instant;

use crate::lab::{Lab, Programs};
use crate::report::Figures;

pub struct Meter<'a> {
    lab: &'a Lab,
    started: Instant,
    server_cpu: [f64; 2],
}

impl<'a> Meter<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        Self { lab, server_cpu: server_cpu(lab), started: Instant::now() }
    }

    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// The rate of `rows` since the start, and what it cost.
    pub fn throughput(&self, rows: u64, programs: &Programs) -> Figures {
        let seconds = self.seconds();
        [vec![("k rows/s".into(), rows as f64 / seconds / 1000.0), ("seconds".into(), seconds)], self.costs(programs)]
            .concat()
    }

    /// The servers' CPU seconds since the start, and the programs' CPU seconds and peak memory over their lives.
    pub fn costs(&self, programs: &Programs) -> Figures {
        let now = server_cpu(self.lab);
        let mut figures = vec![
            ("cpu source".into(), now[0] - self.server_cpu[0]),
            ("cpu target".into(), now[1] - self.server_cpu[1]),
        ];
        for (name, process) in &programs.0 {
            figures.push((format!("cpu {name}"), cpu_seconds(process.id())));
            figures.push((format!("peak MB {name}"), megabytes(process.id(), "VmHWM")));
        }
        figures
    }
}

fn server_cpu(lab: &Lab) -> [f64; 2] {
    [&lab.source_server, &lab.target_server].map(|server| cpu_seconds(server.process_id()))
}

/// Of a process and its children, running or ended.
pub fn cpu_seconds(id: u32) -> f64 {
    let ticks = || {
        let children =
            fs::read_to_string(format!("/proc/{id}/task/{id}/children")).expect("Linux lists child processes");
        let ids = std::iter::once(id).chain(children.split_whitespace().map(|child| child.parse().unwrap()));
        ids.map(own_and_reaped_ticks).sum::<Option<u64>>()
    };
    // A child that ends in mid-count has moved its time to its parent, so the count starts again.
    let ticks = std::iter::repeat_with(ticks).flatten().next().unwrap();
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}

fn own_and_reaped_ticks(id: u32) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    // utime, stime, cutime and cstime, counted from the end of the command's name.
    stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4).map(|field| field.parse::<u64>().ok()).sum()
}

/// `field` is a line of /proc/PID/status.
pub fn megabytes(id: u32, field: &str) -> f64 {
    try_megabytes(id, field).expect("the process is running")
}

pub fn try_megabytes(id: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    Some(status.lines().find(|line| line.starts_with(field))?.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}
