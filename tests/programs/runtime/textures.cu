// Arrays, and the texture and surface objects that read and write them.
#include <math.h>

#include "check.h"

using Texture = cudaTextureObject_t;

template <typename Read>
__global__ void apply(Read read, float4* out) {
  *out = read();
}

// What a device function gives, padded to four floats.
#define READ(...) evaluate([=] __device__() { return four(__VA_ARGS__); })
__device__ float4 four(float4 all) { return all; }
__device__ float4 four(float one) { return {one}; }
__device__ float4 four(short2 two) { return {float(two.x), float(two.y)}; }

template <typename Read>
float4 evaluate(Read read) {
  float4* out = zeroed<float4>(1);
  apply<<<1, 1>>>(read, out);
  float4 value = fetch(out);
  OK(cudaFree(out));
  return value;
}

static cudaResourceDesc over(cudaArray_t array) { return {cudaResourceTypeArray, {{array}}}; }

static Texture texture(cudaResourceDesc source, cudaTextureDesc reading) {
  Texture made;
  OK(cudaCreateTextureObject(&made, &source, &reading, nullptr));
  return made;
}

static cudaTextureDesc reading(cudaTextureAddressMode edge, bool blends = false, bool normalised = false) {
  cudaTextureDesc made = {{edge, edge, edge}, blends ? cudaFilterModeLinear : cudaFilterModePoint};
  made.normalizedCoords = normalised;
  return made;
}

// Each texel holds x + 10 y + 100 z.
static cudaArray_t numbered(cudaExtent extent, unsigned flags = 0) {
  auto format = cudaCreateChannelDesc<float>();
  cudaArray_t array;
  OK(cudaMalloc3DArray(&array, &format, extent, flags));
  float values[12][4][4];
  for (int i = 0; i < 12 * 16; i++) values[i / 16][i / 4 % 4][i % 4] = i % 4 + 10 * (i / 4 % 4) + 100 * (i / 16);
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = make_cudaPitchedPtr(values, sizeof values[0][0], 4, 4);
  copy.dstArray = array, copy.kind = cudaMemcpyHostToDevice;
  copy.extent = {extent.width, extent.height ? extent.height : 1, extent.depth ? extent.depth : 1};
  OK(cudaMemcpy3D(&copy));
  return array;
}

void edges_and_blending() {
  cudaResourceDesc plane = over(numbered({4, 4, 0}, cudaArrayTextureGather));
  Texture clamped = texture(plane, reading(cudaAddressModeClamp));
  CHECK(READ(tex2D<float>(clamped, 2.9f, 1.1f)).x == 12);
  CHECK(READ(tex2D<float>(clamped, -5, 1e30f)).x == 30);
  Texture wrapped = texture(plane, reading(cudaAddressModeWrap, false, true));
  CHECK(READ(tex2D<float>(wrapped, 1.3f, -0.1f)).x == 31);
  Texture mirrored = texture(plane, reading(cudaAddressModeMirror, false, true));
  CHECK(READ(tex2D<float>(mirrored, 1.3f, -0.1f)).x == 2);
  cudaTextureDesc framed = reading(cudaAddressModeBorder, true);
  framed.borderColor[0] = 7;
  Texture bordered = texture(plane, framed);
  CHECK(READ(tex2D<float>(bordered, 1.75f, 2)).x == 16.25f);
  CHECK(READ(tex2D<float>(bordered, 4, 0.5f)).x == 5);
  float4 around = READ(tex2Dgather<float4>(clamped, 1, 2, 0));
  CHECK(around.x == 20 && around.y == 21 && around.z == 11 && around.w == 10);

  cudaTextureDesc told;
  OK(cudaGetTextureObjectTextureDesc(&told, bordered));
  CHECK(told.addressMode[1] == cudaAddressModeBorder && told.filterMode == cudaFilterModeLinear);
  CHECK(!told.normalizedCoords);
  cudaResourceDesc source;
  OK(cudaGetTextureObjectResourceDesc(&source, bordered));
  CHECK(source.resType == cudaResourceTypeArray && source.res.array.array == plane.res.array.array);
  OK(cudaDestroyTextureObject(bordered));
  OK(cudaFreeArray(plane.res.array.array));
}

void geometries() {
  cudaTextureDesc point = reading(cudaAddressModeClamp), blended = reading(cudaAddressModeClamp, true);
  Texture line = texture(over(numbered({4, 0, 0})), blended), volume = texture(over(numbered({4, 4, 4})), blended);
  CHECK(READ(tex1D<float>(line, 2)).x == 1.5f);
  CHECK(READ(tex3D<float>(volume, 1, 2, 3)).x == 265.5f);
  Texture lines = texture(over(numbered({4, 0, 3}, cudaArrayLayered)), point);
  CHECK(READ(tex1DLayered<float>(lines, 3, 2)).x == 203);
  Texture planes = texture(over(numbered({4, 4, 3}, cudaArrayLayered)), blended);
  CHECK(READ(tex2DLayered<float>(planes, 1, 0.5f, 1)).x == 100.5f);
  point.normalizedCoords = true;
  Texture cube = texture(over(numbered({4, 4, 6}, cudaArrayCubemap)), point);
  CHECK(READ(texCubemap<float>(cube, 2, 1.5f, -1.5f)).x == 3);
  CHECK(READ(texCubemap<float>(cube, 0.25f, -1, 0.75f)).x == 302);
  Texture cubes = texture(over(numbered({4, 4, 12}, cudaArrayCubemap | cudaArrayLayered)), point);
  CHECK(READ(texCubemapLayered<float>(cubes, 0.75f, -0.25f, -1, 1)).x == 1120);
}

void levels() {
  auto format = cudaCreateChannelDesc<float>();
  cudaResourceDesc source = {cudaResourceTypeMipmappedArray};
  OK(cudaMallocMipmappedArray(&source.res.mipmap.mipmap, &format, {4, 4, 0}, 3));
  for (int level = 0; level < 3; level++) {
    cudaArray_t array;
    cudaExtent extent;
    OK(cudaGetMipmappedArrayLevel(&array, source.res.mipmap.mipmap, level));
    OK(cudaArrayGetInfo(nullptr, &extent, nullptr, array));
    CHECK(extent.width == 4 >> level && extent.height == extent.width && extent.depth == 0);
    float values[16];
    for (float& value : values) value = 8 * level;
    OK(cudaMemcpy2DToArray(array, 0, 0, values, 16, 4 * extent.width, extent.height, cudaMemcpyHostToDevice));
  }
  cudaTextureDesc between = reading(cudaAddressModeClamp, true, true);
  between.mipmapFilterMode = cudaFilterModeLinear, between.maxMipmapLevelClamp = 2;
  between.disableTrilinearOptimization = true;
  Texture pyramid = texture(source, between);
  CHECK(READ(tex2DLod<float>(pyramid, 0.5f, 0.5f, 1.5f)).x == 12);
  CHECK(READ(tex2DLod<float>(pyramid, 0.5f, 0.5f, 9)).x == 16);
  CHECK(READ(tex2DGrad<float>(pyramid, 0.5f, 0.5f, {0.5f, 0}, {0, 0.5f})).x == 8);
  OK(cudaFreeMipmappedArray(source.res.mipmap.mipmap));
}

void formats() {
  short* memory = zeroed<short>(512);
  const short values[] = {1, -2, -32768, 32767, 0x3e00, 0};
  OK(cudaMemcpy(memory, values, sizeof values, cudaMemcpyHostToDevice));
  cudaResourceDesc source = {cudaResourceTypeLinear};
  source.res.linear = {memory, cudaCreateChannelDesc<short2>(), 8};
  cudaTextureDesc plain = {}, promoted = {};
  promoted.readMode = cudaReadModeNormalizedFloat;
  Texture pairs = texture(source, plain), fractions = texture(source, promoted);
  CHECK(READ(tex1Dfetch<short2>(pairs, 0)).y == -2);
  CHECK(READ(tex1Dfetch<short2>(pairs, 2)).x == 0);
  float4 extremes = READ(tex1Dfetch<float4>(fractions, 1));
  CHECK(extremes.x == -1 && extremes.y == 1);
  source.res.linear = {memory, cudaCreateChannelDescHalf(), 12};
  Texture halves = texture(source, plain);
  CHECK(READ(tex1Dfetch<float>(halves, 4)).x == 1.5f);

  OK(cudaMemset(memory + 256, 51, 4));
  source.resType = cudaResourceTypePitch2D;
  source.res.pitch2D = {memory, cudaCreateChannelDesc<uchar4>(), 8, 2, 512};
  Texture image = texture(source, promoted);
  CHECK(fabsf(READ(tex2D<float4>(image, 0, 1)).w - 0.2f) < 1e-6f);
  OK(cudaFree(memory));
}

__global__ void flip(cudaSurfaceObject_t from, cudaSurfaceObject_t to) {
  int x = threadIdx.x, y = threadIdx.y;
  surf2Dwrite(surf2Dread<float>(from, 4 * (y + 1), x, cudaBoundaryModeZero), to, 4 * x, y);
  surf2Dwrite(-1.0f, to, 4 * x, y + 4, cudaBoundaryModeZero);
}

void surfaces_and_copies() {
  cudaSurfaceObject_t surfaces[2];
  cudaArray_t arrays[2];
  for (int i = 0; i < 2; i++) {
    cudaResourceDesc source = over(arrays[i] = numbered({4, 4, 0}, cudaArraySurfaceLoadStore));
    OK(cudaCreateSurfaceObject(&surfaces[i], &source));
  }
  cudaSurfaceObject_t first = surfaces[0];
  CHECK(READ(surf2Dread<float>(first, 400, -3, cudaBoundaryModeClamp)).x == 3);
  flip<<<1, dim3(4, 4)>>>(surfaces[0], surfaces[1]);
  OK(cudaDestroySurfaceObject(surfaces[1]));
  float flipped[4][4];
  OK(cudaMemcpy2DFromArray(flipped, 16, arrays[1], 0, 0, 16, 4, cudaMemcpyDeviceToHost));
  CHECK(flipped[0][2] == 21 && flipped[2][1] == 13 && flipped[3][3] == 0);

  // This copy starts in one row, and ends two rows on.
  float* run;
  OK(cudaMalloc(&run, 28));
  OK(cudaMemcpyFromArray(run, arrays[0], 12, 0, 28, cudaMemcpyDeviceToDevice));
  float4 ends = READ(make_float4(run[0], run[1], run[4], run[6]));
  CHECK(ends.x == 3 && ends.y == 10 && ends.z == 13 && ends.w == 21);
  OK(cudaFree(run));
}

__global__ void scatter(Texture indices, float* out) { out[long(tex1D<float>(indices, 3)) << 33] = 1; }

// With one argument it makes calls that are refused, and with two a kernel faults.
int main(int count, char**) {
  if (count > 2) {
    scatter<<<1, 1>>>(texture(over(numbered({4, 0, 0})), reading(cudaAddressModeClamp)), zeroed<float>(1));
    return cudaDeviceSynchronize() != cudaSuccess;
  }
  if (count > 1) {
    cudaArray_t array = numbered({4, 4, 0});
    float row[5];
    FAILS(cudaErrorInvalidValue, cudaMemcpy2DFromArray(row, 20, array, 0, 0, 20, 1, cudaMemcpyDeviceToHost));
    auto three = cudaCreateChannelDesc(32, 32, 32, 0, cudaChannelFormatKindFloat);
    FAILS(cudaErrorInvalidChannelDescriptor, cudaMallocArray(&array, &three, 4, 4));
  } else {
    edges_and_blending(), geometries(), levels(), formats(), surfaces_and_copies();
  }
  puts("ok");
}
