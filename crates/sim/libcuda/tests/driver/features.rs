use crate::client::{client, succeed};

/// Declares tests that each compare what a scene prints.
macro_rules! scenes {
    ($($name:ident: $scene:literal => $expected:literal;)+) => {$(
        #[test]
        fn $name() {
            let Some(client) = client() else { return };
            assert_eq!(client.play($scene), $expected);
        }
    )+};
}

scenes! {
    variables_have_their_initial_values_and_managed_ones_are_shared: "variables" => "50 12 35, 42 35, 42 175";
    streams_run_side_by_side_and_keep_their_order: "streams" => "600 600 0 12";
    an_endless_kernel_blocks_neither_other_calls_nor_the_exit: "endless" => "600";
    printf_appears_at_waits_and_keeps_only_the_newest_that_fit: "printing" =>
        "before the wait\nkernel 1\nafter the wait\nkernel 2\nkernel 3\nkernel 3";
    the_heap_has_the_size_that_was_set_before_its_first_use: "heap" => "6 1";
    a_cooperative_grid_meets_and_occupancy_counts_shared_memory: "cooperative" => "3200 128 5";
    graphs_are_captured_built_cloned_and_updated: "graph" => "111 111 8 42";
    texts_and_fatbins_link_and_bad_ptx_is_explained: "link" => "43 218 1";
}

#[test]
fn the_standard_variables_hide_devices_and_make_launches_wait() {
    let Some(client) = client() else { return };
    for (list, printed) in [("", "100"), ("-1", "100"), ("2,0", "100"), ("0,0", "101"), ("1", "1")] {
        assert_eq!(succeed(client.command("nothing").env("CUDA_VISIBLE_DEVICES", list)), printed, "{list}");
    }
    let printed = succeed(client.command("printing").env("CUDA_LAUNCH_BLOCKING", "1"));
    assert!(printed.starts_with("kernel 1\nbefore the wait") && printed.ends_with("kernel 4"), "{printed}");
}
