// The call paths: folded for other tools, and as the page's flame graph.

#include <algorithm>
#include <cinttypes>

#include "tools/pinion/report/findings.h"
#include "tools/pinion/report/words.h"
#include "tools/pinion/text.h"

namespace pinion::report {
namespace {

// Flames narrower than about a pixel are left out, which bounds the page's size.
constexpr double kNarrowest = 1.0 / 1000;

std::string label_of(const Frame& frame) {
  return frame.own && !frame.file.empty() ? frame.describe() : frame.name();
}

class FlameGraph {
 public:
  explicit FlameGraph(const std::vector<Path>& paths) {
    for (const Path& path : paths) {
      total_ += path.ns;
      all_.push_back(&path);
    }
  }

  std::string draw() {
    if (total_ == 0) return "";
    const size_t rows = draw(all_, 0, 0);
    return concat(formatted(R"(<div id="flames" style="--rows:%zu">)", rows), out_, "</div>\n");
  }

 private:
  struct Flame {
    const char* kind = nullptr;
    uint64_t ns = 0;
    std::vector<const Path*> above;
  };

  // For paths that agree below `depth`. Returns how many rows they need.
  size_t draw(const std::vector<const Path*>& paths, size_t depth, double left) {
    std::map<std::string, Flame> flames;
    for (const Path* path : paths) {
      const Frame* frame = depth < path->frames.size() ? path->frames[depth] : nullptr;
      Flame& flame = flames[frame != nullptr ? label_of(*frame) : path->leaf];
      flame.kind = frame == nullptr ? "call" : frame->own ? "own" : "library";
      flame.ns += path->ns;
      if (frame != nullptr) flame.above.push_back(path);
    }
    size_t rows = depth;
    for (const auto& [label, flame] : flames) {
      const double width = static_cast<double>(flame.ns) / total_;
      if (width >= kNarrowest) {
        const std::string name = html_escaped(label);
        const std::string cost = concat(time_text(flame.ns), ", ", share_text(flame.ns, total_));
        out_ += formatted(
            R"html(<button class="%s" style="--x:%.6f;--w:%.6f;--row:%zu" title="%s (%s)">%s</button>)html",
            flame.kind, left, width, depth, name.c_str(), html_escaped(cost).c_str(), name.c_str());
        rows = std::max(rows, draw(flame.above, depth + 1, left));
      }
      left += width;
    }
    return rows;
  }

  std::vector<const Path*> all_;
  uint64_t total_ = 0;
  std::string out_;
};

}  // namespace

std::vector<Path> find_paths(const Tally& tally, Symbolizer& symbolizer) {
  std::vector<Path> paths;
  for (const auto& [origin, cost] : tally.costs) {
    Stack frames = symbolizer.resolve(origin.stack);
    std::reverse(frames.begin(), frames.end());
    const std::string& call = tally.catalogue.names[origin.call];
    paths.push_back({std::move(frames),
                     concat(call.empty() ? "outside MPI" : call,
                            origin.owner == trace::Owner::kPinion ? " [Pinion]" : " [host MPI]"),
                     cost.ns()});
  }
  return paths;
}

std::string as_folded(const Findings& findings) {
  std::map<std::string, uint64_t> lines;
  for (const Path& path : findings.paths) {
    std::string line;
    const auto add = [&](const std::string& label) {
      if (!line.empty()) line += ';';
      for (const char c : label)
        line += c == ';' ? std::string_view("\\x3b") : std::string_view(&c, 1);
    };
    for (const Frame* frame : path.frames) add(label_of(*frame));
    add(path.leaf);
    lines[line] += path.ns;
  }
  std::string out;
  for (const auto& [line, ns] : lines) append(out, line, " ", std::to_string(ns), "\n");
  return out;
}

std::string flame_graph(const std::vector<Path>& paths) { return FlameGraph(paths).draw(); }

}  // namespace pinion::report
