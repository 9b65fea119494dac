// ir::Append, and one token's attention. `Size` is the head size. Every row of every tensor is
// aligned for `Width` elements.

template <typename T>
struct Cache {
  const T* past;
  const T* rows;
  i64 rows_stride;  // From one sequence's new rows to the next's.
  T* present;
};

struct Lengths {
  const i32* starts;
  i64* fault;
  i64 batch, heads, past, added, capacity;
  i32 window;  // Of a cache that slides, or else 0.

  // Where the new rows go.
  DEVICE i64 start(i64 sequence) const {
    if (window > 0) return held(tokens(sequence) + 1) - 1;
    return in_range(starts[sequence], 0, Min(past, capacity - added), fault);
  }
  // How many of the past cache's rows make way.
  DEVICE i64 dropped(i64 sequence) const {
    return window > 0 ? held(tokens(sequence)) - start(sequence) : 0;
  }
  DEVICE u32 tokens(i64 sequence) const { return in_range(starts[sequence], 0, 0x7FFFFFFE, fault); }
  DEVICE i64 held(u32 count) const {
    return count <= capacity ? count
                             : window + u32(count - capacity - 1) % u32(capacity - window + 1);
  }
};

// A cache of u8 has two numbers in each element.
template <typename T>
constexpr int kInElement = 1;
template <>
constexpr int kInElement<u8> = 2;

// `Count` numbers of a cache's row from `column` on.
template <int Count, typename T>
DEVICE void load_cached(f32 (&numbers)[Count], const T* row, int column) {
  if constexpr (sizeof(T) > 1) {
    load_floats(numbers, row + column);
  } else {
    struct alignas(Count / kInElement<T>) Codes {
      T elements[Count / kInElement<T>];
    };
    const Codes codes = *reinterpret_cast<const Codes*>(row + column / kInElement<T>);
    UNROLLED(j, Count) {
      if constexpr (kInElement<T> == 2) {
        numbers[j] = (codes.elements[j / 2] >> j % 2 * 4 & 15) - 8;
      } else {
        numbers[j] = convert<f32>(codes.elements[j]);
      }
    }
  }
}

// This thread's share of a row that `Lanes` neighbours read together.
template <int Size, int Lanes, bool IsAligned = true, int Trips, int Width, typename T>
DEVICE void load_share(f32 (&to)[Trips][Width], const T* row) {
  UNROLLED(t, Trips) {
    const int column = (t * Lanes + threadIdx.x % Lanes) * Width;
    UNROLLED(j, Width) to[t][j] = 0;
    if (column >= Size) continue;
    if constexpr (IsAligned) {
      load_cached(to[t], row, column);
    } else {
      UNROLLED(j, Width) to[t][j] = row[column + j];
    }
  }
}

// An append to a cache that slides. A block moves a few columns of one head, from the first row on,
// so that it has read each row before it overwrites it.
template <int Size, int Width, typename T>
DEVICE void slide(Cache<T> cache, Lengths n, i64 block = blockIdx.x, i64 blocks = gridDim.x) {
  struct alignas(sizeof(T) * Width) Piece {
    T elements[Width];
  };
  constexpr int kAcross = Size / Width % 2 == 0 ? 2 : 1;
  constexpr int kBands = Size / Width / kAcross;
  constexpr int kAhead = 4;
  const int down = blockDim.x / kAcross;
  const bool in_place = cache.past == cache.present;
  for (; block < n.batch * n.heads * kBands; block += blocks) {
    const i64 line = block / kBands;
    const i64 start = n.start(line / n.heads);
    const i64 dropped = n.dropped(line / n.heads);
    const int column = (block % kBands * kAcross + threadIdx.x % kAcross) * Width;
    const T* added = cache.rows + line / n.heads * cache.rows_stride + line % n.heads * Size;
    const i64 end = in_place ? start + 1 : n.capacity;
    for (i64 top = in_place && dropped == 0 ? start : 0; top < end; top += kAhead * down) {
      const auto row = [&](int i) { return top + i * down + threadIdx.x / kAcross; };
      Piece pieces[kAhead] = {};
      UNROLLED(i, kAhead) {
        const T* from =
            row(i) < start ? cache.past + (line * n.past + row(i) + dropped) * Size : added;
        if (row(i) <= start) pieces[i] = *reinterpret_cast<const Piece*>(from + column);
      }
      __syncthreads();
      UNROLLED(i, kAhead) {
        if (row(i) >= end) continue;
        *reinterpret_cast<Piece*>(cache.present + (line * n.capacity + row(i)) * Size + column) =
            pieces[i];
      }
    }
  }
}

// The work is shared among `blocks` blocks, of which this is number `block`.
template <int Size, int Width, typename T>
DEVICE void append(Cache<T> cache, Lengths n, i64 block = blockIdx.x, i64 blocks = gridDim.x) {
  struct alignas(sizeof(T) * Width) Piece {
    T elements[Width];
  };
  constexpr int kPieces = Size / Width;
  const bool in_place = cache.past == cache.present;
  const i64 written = in_place ? n.added : n.capacity;
  const i64 pieces = n.batch * n.heads * written * kPieces;
  for (i64 i = block * blockDim.x + threadIdx.x; i < pieces; i += blocks * blockDim.x) {
    const i64 line = i / kPieces / written;
    const i64 start = n.start(line / n.heads);
    const i64 row = i / kPieces % written + (in_place ? start : 0);
    const int column = i % kPieces * Width;
    Piece piece{};
    if (row < start) {
      piece = *reinterpret_cast<const Piece*>(cache.past + (line * n.past + row) * Size + column);
    } else if (row < start + n.added) {
      piece =
          *reinterpret_cast<const Piece*>(cache.rows + line / n.heads * cache.rows_stride +
                                          (line % n.heads * n.added + row - start) * Size + column);
    }
    *reinterpret_cast<Piece*>(cache.present + (line * n.capacity + row) * Size + column) = piece;
  }
}

// Softmax-weighted sums of parts of the keys: each part has `Size` sums, then the total of its
// weights, then the peak score that they are relative to.
template <int Size>
struct Parts {
  static constexpr int kFloats = Size + 2;
  const f32* floats;
  int count;

  DEVICE f32 peak() const {
    f32 peak = floats[Size + 1];
    _Pragma("unroll 8") for (int part = 1; part < count; ++part) {
      peak = fmaxf(peak, floats[part * kFloats + Size + 1]);
    }
    return peak;
  }
  DEVICE f32 sum(int column, f32 peak) const {
    f32 sum = 0;
    _Pragma("unroll 8") for (int part = 0; part < count; ++part) {
      const f32* own = floats + part * kFloats;
      sum = fmaf(own[column], decay(own[Size + 1] - peak), sum);
    }
    return sum;
  }
  DEVICE f32 mean(int column) const {
    const f32 top = peak();
    return sum(column, top) / sum(Size, top);
  }
};

struct Attention {
  i64 query_stride, heads;
  // The blocks that share one head's keys. If more than one, phase 1 joins their parts.
  i64 splits;
  f32 scale, softcap;
  i64 window;
  const f32* sinks;  // May be null.
};

// Over the threads of a warp that lie `Lanes` apart.
template <int Lanes, typename Combine>
DEVICE f32 over_groups(f32 value, Combine combine) {
#pragma unroll
  for (int distance = Lanes; distance < 32; distance *= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
  }
  return value;
}

// `Lanes` neighbouring threads read one key together, `Ahead` keys at a time, and try each on the
// block's `Heads` query heads. The newest key and value come from the operands and the others from
// the past cache, so no block waits for another's append.
template <int Size, int Width, int Lanes, int Ahead, int Heads, int Threads, typename T, typename C>
DEVICE void attend(const T* query, Cache<C> keys, Cache<C> values, Lengths n, Attention a,
                   f32* workspace, T* out) {
  constexpr int kTrips = (Size / Width + Lanes - 1) / Lanes;
  constexpr int kGroups = Threads / Lanes;
  constexpr int kWarps = Threads / 32;
  constexpr int kFloats = Parts<Size>::kFloats;
  const int lane = threadIdx.x % Lanes;
  const u32 split = blockIdx.x % u32(a.splits);
  const u32 head = blockIdx.x / u32(a.splits) * Heads;
  const u32 sequence = head / u32(a.heads);
  const u32 line = head / (u32(a.heads) / u32(n.heads));
  const i64 newest = n.start(sequence);
  const i64 oldest = a.window > 0 ? Max(newest + 1 - a.window, 0LL) : 0;
  const i64 first_row = line * n.past + n.dropped(sequence);
  constexpr int kStored = Size / kInElement<C>;

  // A position beyond the newest reads that one again, and weighs nothing.
  const auto row_of = [&](const Cache<C>& cache, i64 position) {
    return position < newest
               ? cache.past + (first_row + position) * kStored
               : cache.rows + sequence * cache.rows_stride + line % u32(n.heads) * kStored;
  };
  f32 q[Heads][kTrips][Width];
  f32 sums[Heads][kTrips][Width] = {};
  f32 totals[Heads] = {};
  f32 peaks[Heads];
  UNROLLED(h, Heads) {
    // Two codes in a byte ask less of the query's alignment than a vector of as many floats would.
    load_share<Size, Lanes, kInElement<C> == 1>(
        q[h], query + sequence * a.query_stride + (head % u32(a.heads) + h) * Size);
    peaks[h] = -3.4e38f;  // Finite, so that a part without keys weighs nothing and is not NaN.
    if (a.sinks != nullptr && split == 0 && threadIdx.x < Lanes) {
      peaks[h] = a.sinks[head % u32(a.heads) + h];
      totals[h] = 1;
    }
  }
  const auto raise_peak = [&](int h, f32 higher) {
    const f32 fade = decay(peaks[h] - higher);
    UNROLLED(t, kTrips) UNROLLED(j, Width) sums[h][t][j] *= fade;
    totals[h] *= fade;
    peaks[h] = higher;
  };
  for (i64 first = oldest + split * kGroups * Ahead; first <= newest;
       first += a.splits * kGroups * Ahead) {
    const auto position = [&](int i) { return first + i * kGroups + threadIdx.x / Lanes; };
    f32 k[Ahead][kTrips][Width];
    f32 v[Ahead][kTrips][Width];
    UNROLLED(i, Ahead) {
      load_share<Size, Lanes>(k[i], row_of(keys, position(i)));
      load_share<Size, Lanes>(v[i], row_of(values, position(i)));
    }
    UNROLLED(h, Heads) {
      f32 scores[Ahead] = {};
      f32 higher = peaks[h];
      UNROLLED(i, Ahead) {
        f32& score = scores[i];
        UNROLLED(t, kTrips) UNROLLED(j, Width) score = fmaf(q[h][t][j], k[i][t][j], score);
        score = sum_of_lanes<Lanes>(score) * a.scale;
        if (a.softcap > 0) score = tanhf(score / a.softcap) * a.softcap;
        higher = fmaxf(higher, score);
      }
      raise_peak(h, higher);
      UNROLLED(i, Ahead) {
        if (position(i) > newest) continue;
        const f32 weight = decay(scores[i] - higher);
        UNROLLED(t, kTrips) UNROLLED(j, Width) {
          sums[h][t][j] = fmaf(weight, v[i][t][j], sums[h][t][j]);
        }
        totals[h] += weight;
      }
    }
  }

  __shared__ f32 of_warps[Heads][kWarps * kFloats];
  const auto sum = [](f32 x, f32 y) { return x + y; };
  UNROLLED(h, Heads) {
    raise_peak(h, over_groups<Lanes>(peaks[h], [](f32 x, f32 y) { return fmaxf(x, y); }));
    f32* own = of_warps[h] + threadIdx.x / 32 * kFloats;
    UNROLLED(t, kTrips) UNROLLED(j, Width) {
      const int column = (t * Lanes + lane) * Width + j;
      const f32 total = over_groups<Lanes>(sums[h][t][j], sum);
      if (threadIdx.x % 32 < Lanes && column < Size) own[column] = total;
    }
    const f32 total = over_groups<Lanes>(totals[h], sum);
    if (threadIdx.x % 32 == 0) own[Size] = total, own[Size + 1] = peaks[h];
  }
  __syncthreads();
  for (int place = threadIdx.x; place < Heads * kFloats; place += Threads) {
    const i64 own_head = head + place / kFloats;
    const int i = place % kFloats;
    const Parts<Size> parts{of_warps[place / kFloats], kWarps};
    if (a.splits > 1) {
      const f32 top = parts.peak();
      workspace[(own_head * a.splits + split) * kFloats + i] = i <= Size ? parts.sum(i, top) : top;
    } else if (i < Size) {
      out[own_head * Size + i] = convert<T>(parts.mean(i));
    }
  }
}

template <int Size, int Width, int Lanes, int Ahead, int Heads, int Threads, typename T, typename C>
DEVICE void decode(const T* query, Cache<C> keys, Cache<C> values, Lengths n, Attention a,
                   f32* workspace, T* out, i64 phase) {
  const i64 heads = n.batch * a.heads;
  constexpr int kStored = Size / kInElement<C>;
  constexpr int kStoredWidth = Width / kInElement<C>;
  if (phase == 1) {
    // Rows may move only once every block has read them.
    if (n.window > 0 && blockIdx.x < gridDim.x / 2 * 2)
      slide<kStored, kStoredWidth>(blockIdx.x % 2 == 0 ? keys : values, n, blockIdx.x / 2,
                                   gridDim.x / 2);
    if (a.splits == 1) return;
    ACROSS_GRID(i, heads * Size) {
      const Parts<Size> parts{workspace + i / Size * a.splits * Parts<Size>::kFloats,
                              int(a.splits)};
      out[i] = convert<T>(parts.mean(i % Size));
    }
    return;
  }
  // Of the blocks beyond those that attend, half append the keys and half the values.
  const i64 attending = heads / Heads * a.splits;
  const i64 block = blockIdx.x - attending;
  if (block < 0) {
    attend<Size, Width, Lanes, Ahead, Heads, Threads>(query, keys, values, n, a, workspace, out);
  } else if (n.window == 0) {
    append<kStored, kStoredWidth>(block % 2 == 0 ? keys : values, n, block / 2,
                                  (gridDim.x - attending) / 2);
  }
}
