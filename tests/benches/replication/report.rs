//! Medians, spread and ratios.

use crate::settings::BUILT_IN;

/// The named numbers of one run.
pub type Figures = Vec<(String, f64)>;

pub struct Report {
    /// How many of the first figures are results, shown with spread and ratio. The others are costs.
    results: usize,
    /// The contender that ratios refer to.
    baseline: &'static str,
    contenders: Vec<(&'static str, Vec<Figures>)>,
}

impl Report {
    pub fn new(title: &str, results: usize) -> Self {
        println!("\n== {title}");
        Self { results, baseline: BUILT_IN, contenders: Vec::new() }
    }

    pub fn against(self, baseline: &'static str) -> Self {
        Self { baseline, ..self }
    }

    /// Round 0 is the warm-up, and is left out.
    pub fn record(&mut self, round: u64, contender: &'static str, figures: Figures) {
        if round == 0 {
            return;
        }
        match self.contenders.iter_mut().find(|(name, _)| *name == contender) {
            Some((_, runs)) => runs.push(figures),
            None => self.contenders.push((contender, vec![figures])),
        }
    }

    pub fn print(&mut self) {
        self.contenders.sort_by_key(|(name, _)| *name);
        let baseline = self.contenders.iter().find(|(name, _)| *name == self.baseline).map(|(_, runs)| runs);
        for (contender, runs) in &self.contenders {
            let mut results = Vec::new();
            let mut costs = Vec::new();
            for (at, (label, _)) in runs[0].iter().enumerate() {
                let values = sorted(runs.iter().map(|run| run[at].1));
                let median = percentile(&values, 50);
                if at >= self.results {
                    costs.push(format!("{label} {median:.2}"));
                    continue;
                }
                let mut result = format!("{median:.2} {label} ({:.2} to {:.2})", values[0], values[values.len() - 1]);
                if let Some(baseline) = baseline.filter(|_| *contender != self.baseline) {
                    // The machine drifts, so only runs of one round are compared.
                    let ratios = sorted(runs.iter().zip(baseline).map(|(ours, theirs)| ours[at].1 / theirs[at].1));
                    result += &format!(" = {:.2}x {}", percentile(&ratios, 50), self.baseline);
                }
                results.push(result);
            }
            println!("{contender:<18} {}\n{:<18} {}", results.join("; "), "", costs.join(", "));
        }
    }

    /// How much longer each contender took than in `smaller`, whose work was a tenth.
    pub fn print_growth_from(&self, smaller: &Self) {
        let rate = |runs: &[Figures]| percentile(&sorted(runs.iter().map(|run| run[0].1)), 50);
        for ((contender, runs), (_, smaller_runs)) in self.contenders.iter().zip(&smaller.contenders) {
            println!("{contender:<18} 10x the work took {:.1}x the time", 10.0 * rate(smaller_runs) / rate(runs));
        }
    }
}

pub fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

/// Interpolates between neighbours.
pub fn percentile(sorted: &[f64], percent: u8) -> f64 {
    let rank = (sorted.len() - 1) as f64 * f64::from(percent) / 100.0;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
