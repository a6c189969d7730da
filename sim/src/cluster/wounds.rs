//! Faults that take acknowledged data from one disk. The promise covers one at a time, so the
//! next waits until the cluster has been whole again.

use std::time::Duration;

use klamm_protocol::batch;
use klamm_sim_machine::Crash;
use klamm_storage::LogDirectory;

use super::fleet::{Fleet, tell};
use super::replicas::{partition_directories, segments};
use super::troubles::STEP_LIMIT;
use crate::verdict::Checked;

const REPAIR_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
enum Damage {
    RemovedPartition,
    RemovedSegment,
    CutSegment,
    FlippedBit,
}

impl Fleet<'_> {
    pub fn wound(&mut self, id: i32, downtime: Duration) -> Checked {
        if !(self.shape.survives_a_lost_disk || self.shape.has_sole_replicas)
            || !self.has_all_copies
            || self.has_unread_damage.is_some()
        {
            tell!(self, "the promise would not cover that now");
            return Ok(());
        }
        self.has_all_copies = false;
        let (cluster, node) = (self.cluster, self.cluster.node(id));
        if self.shape.has_sole_replicas || self.random.one_in(4) {
            self.wipe(id, downtime);
        } else if !node.faults.loses_power && self.random.one_in(2) {
            cluster.judge.count("power losses of unsynced replicas");
            self.crash(
                id,
                self.random.pick(&[Crash::PowerLoss, Crash::WorstPowerLoss]),
                downtime,
            );
        } else if !node.roles.broker || self.random.one_in(2) {
            // A later power loss could take the write that shows the damage to be no torn end.
            let crash = match node.faults.loses_power {
                true => Crash::PowerLoss,
                false => Crash::Kill,
            };
            self.crash(id, crash, downtime);
            self.damage_bookkeeping(id);
        } else {
            // After a crash, damage to the last write cannot be told from a torn end.
            self.ask_to_stop(id);
            if self.pass(STEP_LIMIT, |fleet| fleet.stopped_cleanly.contains(&id))? {
                self.damage(id);
                // Without syncs a crash leaves no replica eligible, and the repaired may be longest.
                if node.faults.loses_power && self.random.one_in(3) {
                    self.repair(id)?;
                }
            }
        }
        Ok(())
    }

    fn wipe(&mut self, id: i32, downtime: Duration) {
        let (judge, node) = (&self.cluster.judge, self.cluster.node(id));
        self.crash(id, Crash::Kill, downtime);
        tell!(self, "wiping node{id}");
        judge.count("disks wiped");
        judge.add("voters wiped", node.roles.controller.into());
        let disk = node.faults.machine.disk();
        for name in disk.list("/") {
            disk.remove(format!("/{name}"));
        }
    }

    /// Runs `klamm repair` on a node that is down, though other replicas have what it gives up.
    fn repair(&self, id: i32) -> Checked {
        let (cluster, faults) = (self.cluster, &self.cluster.node(id).faults);
        let paths = cluster.mix.log_dirs.split(',');
        let task = faults.machine.start("repair", async move |core| {
            let mut report = Vec::new();
            for path in paths {
                // Another trouble may cut it short.
                drop(LogDirectory::repair(&core, path.as_ref(), &mut report).await);
            }
            report
        });
        (cluster.judge).watch(self.simulation, REPAIR_LIMIT, || task.has_ended())?;
        let report = task.take_output().unwrap_or_default();
        tell!(self, "the repair of node{id} says {report:?}");
        cluster.judge.add("repairs", (!report.is_empty()).into());
        faults.end_life_by(Crash::Kill);
        Ok(())
    }

    fn damage(&mut self, id: i32) {
        let (cluster, random) = (self.cluster, &self.random);
        let disk = cluster.node(id).faults.machine.disk();
        let directories = partition_directories(cluster, disk);
        let mut all = Vec::from_iter(directories.iter().flat_map(|it| segments(disk, it)));
        // An expired segment that a power cut brought back may have lost the end of its only batch.
        all.retain(|(_, bytes)| batch::split(bytes).next().is_some());
        if all.is_empty() {
            return;
        }
        let (path, bytes) = all.swap_remove(random.index(all.len()));
        let (damage, counted_as) = random.pick(&[
            (Damage::RemovedPartition, "partition directories removed"),
            (Damage::RemovedSegment, "segments lost"),
            (Damage::CutSegment, "segments cut short"),
            (Damage::FlippedBit, "bits flipped"),
        ]);
        tell!(self, "{damage:?} at node{id}: {path:?}");
        cluster.judge.count(counted_as);
        cluster.had_disk_trouble.set(true);
        match damage {
            Damage::RemovedPartition => disk.remove(path.parent().expect("it is in a directory")),
            Damage::RemovedSegment => disk.remove(&path),
            Damage::CutSegment => disk.set_length(&path, random.index(bytes.len()) as u64),
            Damage::FlippedBit => {
                let lengths = Vec::from_iter(batch::split(&bytes).map(|(_, batch)| batch.len()));
                let chosen = random.index(lengths.len());
                let covered =
                    batch::CHECKSUM_FROM + random.index(lengths[chosen] - batch::CHECKSUM_FROM);
                let position = lengths[..chosen].iter().sum::<usize>() + covered;
                disk.patch(
                    &path,
                    position as u64,
                    &[bytes[position] ^ 1 << random.index(8)],
                );
                self.has_unread_damage = Some(id);
            }
        }
    }
}
