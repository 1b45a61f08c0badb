use tokio::time::sleep;

use super::{Fixture, memory::READY};
use crate::{
    session::{ClaimChange, ClaimState, cache::ClaimCache},
    testing::around,
};

#[tokio::test(start_paused = true)]
async fn a_sandbox_has_two_minutes_to_start_and_three_seconds_to_get_over_a_failure() {
    for (state, seconds) in
        [(ClaimState::Pending("starting".into()), 120.0), (ClaimState::Failing("no pod".into()), 3.0)]
    {
        for (delay, in_time) in around(seconds) {
            let fixture = Fixture::new().await;
            fixture.backend.store.lock().initial_state = Some(state.clone());
            let visit = fixture.spawn_visit("a");
            sleep(delay).await;
            assert_eq!(visit.is_finished(), !in_time);
            if in_time {
                fixture.backend.store.lock().change(|claim| claim.state = READY);
            }
            assert_eq!(visit.await.unwrap().is_ok(), in_time);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_ten_seconds_for_the_first_listing() {
    for (delay, in_time) in around(10.0) {
        let fixture = Fixture::new().await;
        *fixture.sessions.of_tenant(&fixture.caller.tenant.name).unwrap().cache.write() =
            ClaimCache::new(fixture.caller.tenant.name.clone());
        let visit = fixture.spawn_visit("a");
        sleep(delay).await;
        fixture.backend.store.lock().tell(ClaimChange::Listed { claims: Vec::new(), version: 0 });
        fixture.backend.store.lock().tell(ClaimChange::Current);
        assert_eq!(visit.await.unwrap().is_ok(), in_time);
    }
}
