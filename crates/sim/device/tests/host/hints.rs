use crate::harness::*;
use culprit_cuda_abi::types::*;

isolated! {
    fn advice_is_read_back_where_it_covers_the_whole_range() {
        let managed: Address = get!(cuMemAllocManaged(8192usize, 1));
        let ask = |which: u32, bytes: usize| -> i32 { get!(cuMemRangeGetAttribute(4usize, which, managed, bytes)) };
        ok!(cuMemAdvise(managed, 4096usize, 1, 0));
        ok!(cuMemAdvise_v2(managed, 8192usize, 3, Location::device(1)));
        ok!(cuMemPrefetchAsync(managed, 8192usize, -1, 0u64));
        assert_eq!([ask(1, 4096), ask(1, 8192), ask(2, 8192), ask(4, 8192)], [1, 0, 1, -1]);
        ok!(cuMemAdvise(managed, 8192usize, 4, 0));
        assert_eq!(ask(2, 8192), -2);
        assert_eq!(cu!(cuMemPrefetchAsync(managed, 8192usize, 2, 0u64)), 101);
        assert_eq!(cu!(cuMemPrefetchAsync(alloc(4), 4usize, 0, 0u64)), 1);
    }
}
