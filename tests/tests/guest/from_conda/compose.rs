//! Docker Compose.

use perfns_tests::assert_contains;

use crate::docker::start_docker;
use crate::machine::Machine;

const SERVICES: &str = "services:
  web: { image: 'localhost/inner:1', command: ['600'], network_mode: none }
  db: { image: 'localhost/other:1', command: ['600'], network_mode: none }";

#[test]
#[ignore = "needs a guest"]
fn up_is_recorded_with_each_service() {
    let machine = Machine::take();
    let _docker = start_docker(&machine, "systemd", &["inner", "other"]);
    machine.write("shop/compose.yaml", SERVICES);
    let recording = machine.record_client("docker-compose -f shop/compose.yaml up");
    for (tag, name) in [("inner", "shop-web-1"), ("other", "shop-db-1")] {
        recording.samples().assert_chain(tag, &["main"]);
        assert_eq!(recording.samples().of(tag).common("/container_name"), name);
    }
    assert_contains(&recording.messages, "also recorded docker-compose's containers shop-");
    assert!(!recording.messages.contains("cannot tell"), "{}", recording.messages);
}
