//! The `teams` and `parallel` constructs.

use std::arch::naked_asm;

use super::Ident;
use super::call::Microtask;
use super::context::{self, Context, Place, current};
use super::schedule::block;
use super::settings::settings;
use super::shape::{Clauses, Shape, UNEVEN_TEAMS_PER_CORE};
use super::sync::Team;
use crate::crew::{self, Gang};

/// Bounds what a `num_threads` clause can take from the system.
const MOST_THREADS: u32 = 4096;

bindings! {
    "__kmpc_fork_teams" => variadic::<true>,
    "__kmpc_fork_call" => variadic::<false>,
    "__kmpc_push_num_teams" => push_num_teams,
    "__kmpc_push_num_teams_51" => push_num_teams_between,
    "__kmpc_push_num_threads" => push_num_threads,
    "__kmpc_serialized_parallel" => serialized_parallel,
    "__kmpc_end_serialized_parallel" => end_serialized_parallel,
    "__kmpc_push_proc_bind" | "__kmpc_begin" | "__kmpc_end" => nothing,
}

pub extern "C" fn nothing() {}

/// Runs `body` once for each team.
pub fn league(context: &Context, clauses: Clauses, body: &(impl Fn() + Sync + ?Sized)) {
    let scope = context.scope.get();
    let (launch, settings) = (scope.launch, settings());
    let shape = Shape::choose(clauses, launch.hints.trip_count, launch.uneven, settings);
    let run_team = move |index: u64| {
        Context::new(scope.in_team(index as u32, shape), Place::ONLY, None).enter(|_| body());
    };
    if launch.hints.solo || shape.teams == 1 || settings.cores == 1 {
        return (0..shape.teams.into()).for_each(run_team);
    }
    let per_core = if launch.uneven { UNEVEN_TEAMS_PER_CORE } else { 1 };
    let count = shape.teams.min(settings.cores * per_core);
    crew::share_among(settings.cores as usize, count as usize, &move |piece| {
        let place = Place { index: piece as u32, count };
        let run_piece = || block(shape.teams.into(), place).for_each(run_team);
        // The first piece of uneven work says little about the rest.
        match (launch.uneven, piece) {
            (true, _) => launch.time_share(1, run_piece),
            (false, 0) => launch.time_share(count as usize, run_piece),
            (false, _) => run_piece(),
        }
    });
}

/// Runs `task` on a team of `asked` threads, or of the default size if that is 0.
pub fn parallel(context: &Context, asked: u32, task: &Microtask) {
    let scope = context.scope.get();
    // With one team, as libomp has it, inner loops of different lengths would be balanced.
    if scope.in_league && context.has_forked.replace(true) {
        scope.launch.wants_balance.raise();
    }
    let asked = if asked == 0 { scope.default_threads } else { asked };
    let threads = asked.min(scope.most_threads).min(MOST_THREADS);
    if threads == 1 || scope.active {
        return Context::new(scope.in_parallel(1), Place::ONLY, None).enter(|_| task.run(0, 0));
    }
    scope.launch.needs_team.raise();
    let gang = Gang::gather(threads as usize);
    let count = gang.size() as u32;
    let team = &Team::new(count);
    let (inner, task) = (scope.in_parallel(count), *task);
    gang.run(&move |member| {
        let thread = Place { index: member as u32, count };
        let run = || Context::new(inner, thread, Some(team)).enter(|_| task.run(0, member as i32));
        if member == 0 && scope.team.count == 1 {
            scope.launch.time_share(count as usize, run);
        } else {
            run();
        }
    });
}

/// Rust cannot define a variadic function, so this swaps the unused first argument for the
/// address of those on the stack.
#[unsafe(naked)]
unsafe extern "C" fn variadic<const TEAMS: bool>() {
    naked_asm!("lea rdi, [rsp + 8]", "jmp {}", sym fork::<TEAMS>)
}

unsafe extern "C" fn fork<const TEAMS: bool>(
    stack: *const u64,
    count: u32,
    function: usize,
    a: u64,
    b: u64,
    c: u64,
) {
    // SAFETY: the compiler passes an outlined function and the `count` words that it takes.
    let task = unsafe { Microtask::variadic(function, count as usize, [a, b, c], stack) };
    current(|context| {
        if TEAMS {
            let from_host = || Clauses::from_host(context.scope.get().launch.hints);
            league(context, context.next_teams.take().unwrap_or_else(from_host), &move || {
                task.run(0, 0)
            });
        } else {
            parallel(context, context.next_threads.take(), &task);
        }
    });
}

/// A clause's value, where anything below 1 counts as no clause.
pub fn clause(value: i32) -> u32 {
    value.max(0) as u32
}

extern "C" fn push_num_teams(_: Ident, _: i32, teams: i32, thread_limit: i32) {
    current(|context| {
        context.next_teams.set(Some(Clauses::exactly(clause(teams), clause(thread_limit))))
    });
}

extern "C" fn push_num_teams_between(_: Ident, _: i32, least: i32, most: i32, thread_limit: i32) {
    let least_teams = clause(if least > 0 { least } else { most });
    let clauses = Clauses { least_teams, ..Clauses::exactly(clause(most), clause(thread_limit)) };
    current(|context| context.next_teams.set(Some(clauses)));
}

extern "C" fn push_num_threads(_: Ident, _: i32, threads: i32) {
    current(|context| context.next_threads.set(clause(threads)));
}

unsafe extern "C" fn serialized_parallel() {
    current(|context| {
        context.next_threads.set(0);
        let inner = Context::new(context.scope.get().in_parallel(1), Place::ONLY, None);
        // SAFETY: the compiler ends the region in the function that starts it.
        unsafe { inner.enter_until_left() };
    });
}

unsafe extern "C" fn end_serialized_parallel() {
    // SAFETY: the compiler pairs it with `serialized_parallel`.
    unsafe { context::leave() };
}
