use tokio::time::sleep;

use super::{Rig, memory::READY};
use crate::{
    session::{Change, State, cache::Cache},
    testing::around,
};

#[tokio::test(start_paused = true)]
async fn a_sandbox_has_two_minutes_to_start_and_three_seconds_to_get_over_a_failure() {
    for (state, seconds) in [(State::Pending("starting".into()), 120.0), (State::Failing("no pod".into()), 3.0)] {
        for (delay, in_time) in around(seconds) {
            let rig = Rig::new().await;
            rig.backend.store.lock().born = Some(state.clone());
            let visit = rig.spawn_visit("a");
            sleep(delay).await;
            assert_eq!(visit.is_finished(), !in_time);
            if in_time {
                rig.backend.store.lock().change(|claim| claim.state = READY);
            }
            assert_eq!(visit.await.unwrap().is_ok(), in_time);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_ten_seconds_for_the_first_listing() {
    for (delay, in_time) in around(10.0) {
        let rig = Rig::new().await;
        *rig.sessions.ledger(&rig.caller).unwrap().cache.write() = Cache::new(rig.caller.tenant.name.clone());
        let visit = rig.spawn_visit("a");
        sleep(delay).await;
        rig.backend.store.lock().tell(Change::Listed { claims: Vec::new(), version: 0 });
        rig.backend.store.lock().tell(Change::Current);
        assert_eq!(visit.await.unwrap().is_ok(), in_time);
    }
}
