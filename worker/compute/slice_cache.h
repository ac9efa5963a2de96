#pragma once

#include <atomic>
#include <vector>

#include "worker/compute/lanes.h"
#include "worker/physics/rotation_lattice.h"

namespace thaw {

// The slices of one lattice of views, kept in tiles of one chunk as they are first needed. Reading
// a tile touches an eighth of the memory that cutting it does, and gives the same bits.
// Thread-safe. Memory is committed only as tiles are filled.
class SliceCache {
 public:
  struct Tile : std::array<FourierGrid::Voxel, kChunk> {};

  static size_t BytesPerChunk(const RotationLattice& lattice) {
    return FirstViews(lattice).back() * sizeof(Tile);
  }

  // Holds the first `chunks` of each view.
  SliceCache(const RotationLattice& lattice, int chunks)
      : chunks_(chunks),
        first_views_(FirstViews(lattice)),
        states_(size_t{1} * first_views_.back() * chunks),
        tiles_(AlignedAllocator<Tile>().allocate(states_.size())) {}
  ~SliceCache() { AlignedAllocator<Tile>().deallocate(tiles_, states_.size()); }
  SliceCache(const SliceCache&) = delete;
  SliceCache& operator=(const SliceCache&) = delete;

  int KeyOf(const RotationLattice::Point& view) const {
    return first_views_[view.ring] + view.view;
  }

  // Null unless the tile has been filled.
  const Tile* Find(int view, int chunk) const {
    if (chunk >= chunks_) return nullptr;
    const size_t index = Index(view, chunk);
    return states_[index].load(std::memory_order_acquire) == kFilled ? &tiles_[index] : nullptr;
  }

  void Offer(int view, int chunk, const Tile& tile) {
    if (chunk >= chunks_) return;
    const size_t index = Index(view, chunk);
    State empty = kEmpty;
    if (!states_[index].compare_exchange_strong(empty, kFilling)) return;
    tiles_[index] = tile;
    states_[index].store(kFilled, std::memory_order_release);
  }

 private:
  enum State : char { kEmpty, kFilling, kFilled };

  // Per ring, and one past the last.
  static std::vector<int> FirstViews(const RotationLattice& lattice) {
    std::vector<int> first(lattice.rings() + 1);
    for (int ring = 0; ring < lattice.rings(); ++ring) {
      first[ring + 1] = first[ring] + lattice.ViewsOn(ring);
    }
    return first;
  }

  size_t Index(int view, int chunk) const { return size_t{1} * view * chunks_ + chunk; }

  int chunks_;
  std::vector<int> first_views_;
  std::vector<std::atomic<State>> states_;
  Tile* tiles_;  // Not a vector, which would touch every page.
};

}  // namespace thaw
