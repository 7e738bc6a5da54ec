//! A plan's databases, with a proxy before each server and a small disk under each that is to fill up.

use capply_tests::cli::Cli;
use capply_tests::database::{Database, Engine};
use capply_tests::disk::Disk;
use capply_tests::proxy::Cutter;
use capply_tests::rig::Rig;

use super::plan::{Control, Fault, Place, Plan};

const PLACES: [(Place, &str); 3] = [(Place::Source, "SRC"), (Place::Target, "TGT"), (Place::Control, "CTL")];

pub struct Site {
    pub rig: Rig,
    /// For Capture and Apply, which connect through the proxies.
    pub programs: Cli,
    control: Option<Database>,
    cutters: [Option<Cutter>; 3],
    /// Last, so that the databases leave them first.
    disks: [Option<Disk>; 3],
}

impl Site {
    pub fn new(plan: &Plan) -> Self {
        let disks = PLACES
            .map(|(place, _)| plan.rounds.iter().any(|round| round.0 == Fault::FullDisk(place)).then(Disk::mount));
        let database = |place: Place| match &disks[place as usize] {
            Some(disk) => Database::on_disk(plan.engine(place), disk),
            None => Database::new(plan.engine(place)),
        };
        let mut rig = Rig::new(database(Place::Source), database(Place::Target), plan.mode);
        if plan.by_triggers {
            rig = rig.by_triggers();
        }
        let control = matches!(plan.control, Control::Apart(_)).then(|| database(Place::Control));
        if let Some(control) = &control {
            rig.cli = rig.cli.with_server("CTL", &control.url());
        }
        rig.cli = rig.cli.with_control(PLACES[plan.resolve(Place::Control) as usize].1);
        let mut site = Self { programs: rig.cli.clone(), rig, control, cutters: Default::default(), disks };
        for (place, name) in PLACES.into_iter().filter(|&(place, _)| plan.resolve(place) == place) {
            let database = site.database(place);
            let (login, port) = match database.engine() {
                Engine::Postgres => ("postgres", database.server().port),
                Engine::MySql => ("root", database.mysql().port),
                Engine::Sqlite | Engine::Derby => continue,
            };
            let cutter = Cutter::before(port);
            site.programs = site.programs.with_server(name, &database.url_through(login, cutter.port));
            site.cutters[place as usize] = Some(cutter);
        }
        site
    }

    pub fn database(&self, place: Place) -> &Database {
        [Some(&self.rig.source), Some(&self.rig.target), self.control.as_ref()][place as usize].unwrap()
    }

    pub fn cutter(&self, place: Place) -> &Cutter {
        self.cutters[place as usize].as_ref().unwrap()
    }

    pub fn disk(&self, place: Place) -> &Disk {
        self.disks[place as usize].as_ref().unwrap()
    }
}
