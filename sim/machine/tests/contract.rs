//! The simulated back end keeps the promises that the real ones do.

use klamm_runtime::contract;
use klamm_sim_machine::Simulation;

#[test]
fn keeps_the_runtime_contract() {
    for seed in 0..6 {
        let simulation = Simulation::new(seed);
        let machine = simulation.machine("contract");
        machine.disk().create_directories("/empty");
        machine.disk().refuse_direct(seed % 3 == 2);
        let host = machine.host();
        let checked =
            machine.run(async |core| contract::check(host, core, "/empty".as_ref()).await);
        assert_eq!(checked, Some(()), "seed {seed}");
    }
}
