#include "cuda/api/toolkit.h"

#include <algorithm>
#include <array>

#include "cuda/api/gpu.h"
#include "cuda/api/once.h"

namespace strobe::cuda {
namespace {

namespace fs = std::filesystem;

// CUDA 13 dropped everything before Turing.
constexpr int kOldestArchitectureOf13 = 75;

// "{}" stands for the major.
struct Names {
  const char* package;  // The folder under nvidia/ in pip's layout for CUDA 12, and cuDNN's.
  const char* on_linux;
  const char* on_windows;
};
constexpr std::array<Names, 5> kNames{{{"", "libcuda.so.1", "nvcuda.dll"},
                                       {"cuda_nvrtc", "libnvrtc.so.{}", "nvrtc64_{}0_0.dll"},
                                       {"cublas", "libcublasLt.so.{}", "cublasLt64_{}.dll"},
                                       {"cudnn", "libcudnn.so.9", "cudnn64_9.dll"},
                                       {"cuda_cupti", "libcupti.so.{}", "cupti64_*.dll"}}};

#ifdef _WIN32
constexpr bool kIsWindows = true;
#else
constexpr bool kIsWindows = false;
#endif

// Where to look, in order. An empty path stands for the system's own search.
std::vector<fs::path> folders_for(Library library, int major) {
  const fs::path pip = own_library_path().parent_path().parent_path() / "nvidia";
  const char* package = kNames.at(static_cast<size_t>(library)).package;
  std::vector<fs::path> folders{
      pip / fmt::format("cu{}", major) / (kIsWindows ? "bin/x86_64" : "lib"),
      pip / package / (kIsWindows ? "bin" : "lib")};
  const auto add = [&](const std::optional<fs::path>& root,
                       std::initializer_list<const char*> within) {
    for (const char* folder : within) {
      if (root) folders.push_back(*root / folder);
    }
  };
  const auto conda = path_from_environment("CONDA_PREFIX");
  kIsWindows ? add(conda, {"Library/bin/x64", "Library/bin"}) : add(conda, {"lib"});
  folders.emplace_back();
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const auto root = path_from_environment(variable);
    kIsWindows ? add(root, {"bin/x64", "bin", "extras/CUPTI/lib64"})
               : add(root, {"lib64", "extras/CUPTI/lib64"});
  }
  if (!kIsWindows) add("/usr/local/cuda", {"lib64", "extras/CUPTI/lib64"});
  return folders;
}

int choose_major() {
  const std::vector<int> majors = usable_majors();
  for (const int major : majors) {
    const bool in_use = SharedLibrary::find_loaded(file_name(Library::Nvrtc, major)) ||
                        SharedLibrary::find_loaded(file_name(Library::CublasLt, major));
    if (in_use && open_nvidia_library(Library::Nvrtc, major)) return major;
  }
  // A nearer folder wins over a newer major: what pip installed beside us was meant for us.
  for (size_t place = 0; place < folders_for(Library::Nvrtc, 0).size(); ++place) {
    for (const int major : majors) {
      const fs::path folder = folders_for(Library::Nvrtc, major)[place];
      if (SharedLibrary::open(folder / file_name(Library::Nvrtc, major))) return major;
    }
  }
  fail("cannot find NVIDIA's compiler {}; {}", file_name(Library::Nvrtc, majors[0]),
       install_hint(majors[0]));
}

}  // namespace

std::vector<int> usable_majors() {
  const std::vector<Gpu>& gpus = find_gpus().gpus;
  const bool can_use_13 =
      gpus.empty() || (driver().version >= 13000 && std::ranges::all_of(gpus, [](const Gpu& gpu) {
                         return gpu.architecture >= kOldestArchitectureOf13;
                       }));
  return can_use_13 ? std::vector{13, 12} : std::vector{12};
}

int toolkit_major() { return load_once<choose_major>(); }

std::string file_name(Library library, int major) {
  const Names& names = kNames.at(static_cast<size_t>(library));
  return fmt::format(fmt::runtime(kIsWindows ? names.on_windows : names.on_linux), major);
}

std::optional<SharedLibrary> find_loaded_library(Library library) {
  const std::optional<SharedLibrary> newer = SharedLibrary::find_loaded(file_name(library, 13));
  return newer ? newer : SharedLibrary::find_loaded(file_name(library, 12));
}

std::optional<SharedLibrary> open_nvidia_library(Library library, int major) {
  const std::string name = file_name(library, major);
  if (auto loaded = SharedLibrary::find_loaded(name)) return loaded;
  for (const fs::path& folder : folders_for(library, major)) {
    if (auto opened = SharedLibrary::open(folder / name)) return opened;
  }
  return std::nullopt;
}

std::string install_hint(int major) {
  return fmt::format(R"(run: pip install "onnxruntime-ep-strobe[cuda{}]")", major);
}

}  // namespace strobe::cuda
