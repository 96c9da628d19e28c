use crate::harness::*;
use culprit_cuda_abi::types::*;
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::process::Stdio;

/// Fills memory of each kind, faults, prints how to reach the memory, and waits to be killed.
fn be_the_victim() {
    let (function, _other, plain, mapped) = (function(), alloc(100), alloc(4), map(&[physical()]));
    let pool: Handle = get!(cuMemPoolCreate(&pool_properties()));
    let pooled: Address = get!(cuMemAllocFromPoolAsync(4usize, pool, 0u64));
    let plain_token: ShareToken = get!(cuIpcGetMemHandle(plain));
    assert_eq!(cu!(cuIpcOpenMemHandle_v2(&mut 0u64, plain_token, 1)), 201);
    for (address, value) in [(plain, 1), (pooled, 2), (mapped, 3), (8, 4)] {
        assert_eq!(poke(function, 0, address, value), 0);
    }
    assert_eq!(cu!(cuCtxSynchronize()), 700);
    let pooled_token: ShareToken = get!(cuMemPoolExportPointer(pooled));
    let handle: Handle = get!(cuMemRetainAllocationHandle(mapped));
    let descriptors: [u32; 2] =
        [get!(cuMemPoolExportToShareableHandle(pool, 1, 0u64)), get!(cuMemExportToShareableHandle(handle, 1, 0u64))];
    println!("\n{:?}", [&plain_token.0[..], &pooled_token.0, &descriptors.map(u64::from)].concat());
    let _ = std::io::stdin().read_line(&mut String::new());
}

isolated! {
    fn another_process_reads_memory_after_a_fault_and_after_death() {
        if std::env::var("ROLE").unwrap() == "victim" {
            return be_the_victim();
        }
        let mut victim = this_test("victim").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
        let line = lines.find(|line| line.starts_with('[')).unwrap();
        let words: Vec<u64> = line.trim_matches(['[', ']']).split(", ").map(|word| word.parse().unwrap()).collect();
        let token = |start: usize| ShareToken(words[start..start + 8].try_into().unwrap());
        let files = [16, 17].map(|at| std::fs::File::open(format!("/proc/{}/fd/{}", victim.id(), words[at])).unwrap());
        let [pool_file, physical_file] = files.each_ref().map(|file| file.as_raw_fd() as usize);

        let plain: Address = get!(cuIpcOpenMemHandle_v2(token(0), 1));
        victim.kill().unwrap();
        victim.wait().unwrap();
        assert_eq!(cu!(cuIpcOpenMemHandle_v2(&mut 0u64, token(0), 1)), 1);

        assert_eq!(cu!(cuMemPoolImportFromShareableHandle(&mut 0u64, physical_file, 1, 0u64)), 1);
        let pool: Handle = get!(cuMemPoolImportFromShareableHandle(pool_file, 1, 0u64));
        ok!(cuMemPoolSetAccess(pool, &read_write(0), 1usize));
        let pooled: Address = get!(cuMemPoolImportPointer(pool, &token(8)));
        let mapped = map(&[get!(cuMemImportFromShareableHandle(physical_file, 1))]);
        assert_eq!([plain, pooled, mapped].map(read), [[1], [2], [3]]);
        ok!(cuIpcCloseMemHandle(plain));
        assert_eq!(cu!(cuMemcpyDtoH_v2(&mut 0, plain, 4usize)), 1);
    }
}
