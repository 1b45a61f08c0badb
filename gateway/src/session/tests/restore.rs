//! The store goes back to a backup, and with it its versions. The old watch stays open and reports nothing.

use super::Fixture;

#[tokio::test(start_paused = true)]
async fn after_a_restore_new_sessions_open_and_the_cache_matches_the_backup() {
    let fixture = Fixture::new().await;
    let kept = fixture.visit("kept").await.unwrap();
    let revived = fixture.visit("revived").await.unwrap();
    let backup = fixture.backend.store.lock().claims.clone();
    fixture.end("revived").await;
    let lost = fixture.visit("lost").await.unwrap();
    {
        let mut store = fixture.backend.store.lock();
        store.version = backup.values().map(|claim| claim.version).max().unwrap();
        store.claims = backup;
        store.lag = Some(Vec::new());
    }

    fixture.visit("new").await.unwrap();
    assert_eq!(fixture.visit("kept").await.unwrap(), kept);
    assert_eq!(fixture.visit("revived").await.unwrap(), revived);
    assert_ne!(fixture.visit("lost").await.unwrap(), lost);
}
