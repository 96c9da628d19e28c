//! Streams, events and capture.

use crate::boundary::Word;
use crate::context;
use crate::release::{self, Release};
use culprit_cuda_abi::types::{Handle, ShareToken};

exports! {
    fn [cudaStreamCreate](out: Word) {
        context::bind()?;
        cu!(cuStreamCreate(out, 0))
    }

    fn [cudaEventCreate](out: Word) {
        context::bind()?;
        cu!(cuEventCreate(out, 0))
    }

    fn [cudaIpcOpenEventHandle](out: Word, token: ShareToken) {
        context::bind()?;
        cu!(cuIpcOpenEventHandle(out, token))
    }

    /// Before CUDA 13, the call of this name ends at the ID.
    fn [cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_ptsz](
        stream: Handle, status: Word, id: Word, graph: Word, tails: Word, edge_data: Word, count: Word,
    ) {
        context::bind()?;
        if release::since(Release::Cuda13) {
            cu!(cuStreamGetCaptureInfo_v3(stream, status, id, graph, tails, edge_data, count))
        } else {
            cu!(cuStreamGetCaptureInfo_v2(stream, status, id, 0, 0, 0))
        }
    }

    /// CUDA 13 put edge data after the nodes.
    fn [cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_ptsz](
        stream: Handle, nodes: Word, third: Word, fourth: Word, fifth: Word,
    ) {
        context::bind()?;
        let [edge_data, count, flags] =
            if release::since(Release::Cuda13) { [third, fourth, fifth] } else { [0, third, fourth] };
        cu!(cuStreamUpdateCaptureDependencies_v2(stream, nodes, edge_data, count, flags))
    }
}

forward! {
    [cudaStreamCreateWithFlags] = cuStreamCreate(out, flags);
    [cudaStreamCreateWithPriority] = cuStreamCreateWithPriority(out, flags, priority);
    [cudaStreamDestroy] = cuStreamDestroy_v2(stream);
    [cudaStreamQuery cudaStreamQuery_ptsz] = cuStreamQuery(stream);
    [cudaStreamSynchronize cudaStreamSynchronize_ptsz] = cuStreamSynchronize(stream);
    [cudaStreamWaitEvent cudaStreamWaitEvent_ptsz] = cuStreamWaitEvent(stream, event, flags);
    [cudaStreamGetFlags cudaStreamGetFlags_ptsz] = cuStreamGetFlags(stream, out);
    [cudaStreamGetPriority cudaStreamGetPriority_ptsz] = cuStreamGetPriority(stream, out);
    [cudaStreamGetId cudaStreamGetId_ptsz] = cuStreamGetId(stream, out);
    [cudaStreamGetDevice cudaStreamGetDevice_ptsz] = cuStreamGetDevice(stream, out);
    [cudaStreamGetAttribute cudaStreamGetAttribute_ptsz] = cuStreamGetAttribute(stream, attribute, out);
    [cudaStreamSetAttribute cudaStreamSetAttribute_ptsz] = cuStreamSetAttribute(stream, attribute, value);
    [cudaStreamCopyAttributes cudaStreamCopyAttributes_ptsz] = cuStreamCopyAttributes(to, from);
    [cudaStreamAddCallback cudaStreamAddCallback_ptsz] = cuStreamAddCallback(stream, callback, user, flags);
    [cudaLaunchHostFunc cudaLaunchHostFunc_ptsz] = cuLaunchHostFunc(stream, callback, user);

    [cudaEventCreateWithFlags] = cuEventCreate(out, flags);
    [cudaEventDestroy] = cuEventDestroy_v2(event);
    [cudaEventRecord cudaEventRecord_ptsz] = cuEventRecord(event, stream);
    [cudaEventRecordWithFlags cudaEventRecordWithFlags_ptsz] = cuEventRecordWithFlags(event, stream, flags);
    [cudaEventQuery] = cuEventQuery(event);
    [cudaEventSynchronize] = cuEventSynchronize(event);
    [cudaEventElapsedTime cudaEventElapsedTime_v2] = cuEventElapsedTime_v2(out, start, end);
    [cudaIpcGetEventHandle] = cuIpcGetEventHandle(out, event);

    [cudaStreamBeginCapture cudaStreamBeginCapture_ptsz] = cuStreamBeginCapture_v2(stream, mode);
    [cudaStreamBeginCaptureToGraph cudaStreamBeginCaptureToGraph_ptsz] =
        cuStreamBeginCaptureToGraph(stream, graph, after, edge_data, count, mode);
    [cudaStreamEndCapture cudaStreamEndCapture_ptsz] = cuStreamEndCapture(stream, out);
    [cudaStreamIsCapturing cudaStreamIsCapturing_ptsz] = cuStreamIsCapturing(stream, out);
    [cudaStreamGetCaptureInfo_v2 cudaStreamGetCaptureInfo_v2_ptsz] =
        cuStreamGetCaptureInfo_v2(stream, status, id, graph, tails, count);
    [cudaStreamGetCaptureInfo_v3 cudaStreamGetCaptureInfo_v3_ptsz] =
        cuStreamGetCaptureInfo_v3(stream, status, id, graph, tails, edge_data, count);
    [cudaStreamUpdateCaptureDependencies_v2 cudaStreamUpdateCaptureDependencies_v2_ptsz] =
        cuStreamUpdateCaptureDependencies_v2(stream, nodes, edge_data, count, flags);
    [cudaThreadExchangeStreamCaptureMode] = cuThreadExchangeStreamCaptureMode(mode);
}
