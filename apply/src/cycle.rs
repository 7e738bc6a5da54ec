//! The steady state: one target transaction for each range of whole source transactions.

use crate::attempt::Attempt;
use crate::feed::changes::{Changes, Until};
use crate::member::{Member, Members};
use crate::pipe::pipe;
use crate::plan::plan;
use crate::report::{Reporter, Tally};
use crate::statements::Bracket;
use crate::target::Target;
use capply_sql::control::subscription::MemberState;
use capply_sql::control::{Schema, ccd, progress};

use crate::feed::Piece;
use capply_sql::{Result, failpoint};
use std::ops::Range;
use std::time::Instant;

pub fn run(
    attempt: &Attempt<'_>,
    members: &Members,
    feed: Changes<'_>,
    mut target: Target<'_>,
    until: Until,
    reporter: &Reporter<'_>,
) -> Result<()> {
    let (schema, set) = (Schema::asn(attempt.target.dialect()), &attempt.set.id);
    let table = |member: usize| &members.list[member].target.name;
    let (mut tally, mut bracket) = (Tally::default(), Bracket::new(attempt.set, members, false));
    let is_flowing = |member: &&Member| member.definition.state != MemberState::New;
    let ccds: Vec<_> = members
        .list
        .iter()
        .filter(is_flowing)
        .filter_map(|member| Some((members.ccd_schema(member)?, &member.target.name)))
        .collect();
    let follow = |send: &mut dyn FnMut(_) -> Result<()>| {
        feed.follow(until, attempt.delay, &attempt.stop, &mut |piece| {
            let ends = piece.stops.iter().map(|&(at, end)| (at, Some(end))).chain([(piece.changes.len(), piece.end)]);
            let mut first = 0;
            let leg = |(last, end)| {
                let changes = std::mem::replace(&mut first, last)..last;
                (plan(&members.layouts, &piece, &piece.changes[changes.clone()], members.method), changes, end)
            };
            send((ends.map(leg).collect::<Vec<_>>(), piece))
        })
    };
    let mut write = |piece: &Piece, (planned, changes, end): (_, Range<usize>, _)| {
        let (started, changes) = (Instant::now(), &piece.changes[changes]);
        tally.count(changes, members.list.len());
        if let Some(bracket) = bracket.as_mut().filter(|bracket| !bracket.is_open() && !tally.members.is_empty()) {
            bracket.open(target.hand_over()?, &tally.members)?;
        }
        target.write_changes(piece, changes, end, planned)?;
        let Some(end) = end else { return Ok(()) };
        if let Some(bracket) = bracket.as_mut().filter(|bracket| bracket.is_open()) {
            bracket.close(target.hand_over()?, &tally.members)?;
        }
        let arrivals = if piece.end == Some(end) { &piece.arrivals[..] } else { &[] };
        let reworked = target.take_reworked();
        let marks =
            reworked.iter().map(|(&member, &rows)| progress::mark_out_of_sync(&schema, set, table(member), rows));
        let starts = arrivals.iter().map(|arrival| {
            progress::pin_start(&schema, set, table(arrival.member), arrival.start, arrival.is_synchronised)
        });
        let has_changes = !tally.members.is_empty();
        has_changes.then(|| failpoint("apply.before_commit"));
        target.commit(
            marks.chain(starts).chain(ccds.iter().map(|(schema, table)| ccd::advance(schema, table, end))).collect(),
        )?;
        has_changes.then(|| failpoint("apply.after_commit"));
        tally.reworked = reworked.into_iter().map(|(member, rows)| (table(member).clone(), rows)).collect();
        tally.synchronised = arrivals
            .iter()
            .filter(|arrival| arrival.is_synchronised)
            .map(|arrival| table(arrival.member).clone())
            .collect();
        reporter.committed(end, std::mem::take(&mut tally));
        if attempt.target.dialect().capabilities().single_writer {
            // Other writers poll for the lock, and under a backlog must still find it free.
            std::thread::sleep(started.elapsed() / 32);
        }
        Ok(())
    };
    pipe(&attempt.stop, follow, |(legs, piece)| legs.into_iter().try_for_each(|leg| write(&piece, leg)))
}
