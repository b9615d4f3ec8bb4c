#include <jansson.h>

#include <algorithm>
#include <utility>

#include "tools/pinion/report/summary.h"
#include "tools/pinion/report/words.h"

// Each function here returns a new reference, and "o" in json_pack takes one over.
namespace pinion::report {
namespace {

constexpr int kOutputFormat = 1;

json_t* to_json(uint64_t number) { return json_integer(std::min<uint64_t>(number, INT64_MAX)); }
json_t* to_json(const std::string& text) { return json_string(text.c_str()); }
json_t* or_null(const std::string& text) { return text.empty() ? json_null() : to_json(text); }
json_t* to_json(const Frame* frame);

template <class Items, class Convert>
json_t* array_of(const Items& items, Convert convert) {
  json_t* array = json_array();
  for (const auto& item : items) json_array_append_new(array, convert(item));
  return array;
}

template <class Items>
json_t* array_of(const Items& items) {
  return array_of(items, [](const auto& item) { return to_json(item); });
}

template <class Value>
json_t* object_of(const std::map<std::string, Value>& members) {
  json_t* object = json_object();
  for (const auto& [key, value] : members) json_object_set_new(object, key.c_str(), to_json(value));
  return object;
}

json_t* to_json(const std::map<trace::Reason, uint64_t>& counts) {
  std::map<std::string, uint64_t> named;
  for (const auto& [reason, count] : counts) named[name_of(reason)] += count;
  return object_of(named);
}

json_t* to_json(const Frame* frame) {
  return json_pack("{so so so so so sb sb}", "function", or_null(frame->function), "file",
                   or_null(frame->file), "line",
                   frame->file.empty() ? json_null() : to_json(frame->line), "module",
                   or_null(frame->module), "offset", to_json(hex_text(frame->offset)), "inlined",
                   frame->inlined, "own", frame->own);
}

json_t* own_frame(const Stack& stack) {
  const Stack own = own_frames(stack);
  return own.empty() ? json_null() : to_json(own.front());
}

json_t* to_json(const Amount& amount) {
  return json_pack("{so so so}", "count", to_json(amount.count), "bytes", to_json(amount.bytes),
                   "ns", to_json(amount.ns));
}

json_t* to_json(const Cost& cost) {
  return json_pack("{so so so so so so so so so}", "ns", to_json(cost.ns()), "registered",
                   to_json(cost.registered), "deregistered", to_json(cost.deregistered), "refused",
                   to_json(cost.refused), "live", to_json(cost.live), "reasons",
                   to_json(cost.reasons), "endings", to_json(cost.endings), "repeats",
                   to_json(cost.repeats), "ranks", array_of(cost.ranks));
}

json_t* site_json(const Site& site) {
  json_t* object = json_pack(
      "{so so ss ss}", "place", own_frame(site.stack), "call", or_null(site.call), "owner",
      site.owner == trace::Owner::kPinion ? "pinion" : "host", "memory", name_of(site.memory));
  json_object_update_new(object, to_json(site.cost));
  json_object_update_new(
      object, json_pack("{so so so so}", "stack", array_of(site.stack), "allocator",
                        or_null(site.allocator), "allocation_stack", array_of(site.allocation),
                        "release_stack", array_of(site.release)));
  return object;
}

json_t* advice_json(const Advice& advice) {
  return json_pack("{ss so so so}", "kind", advice.kind, "finding", to_json(advice.finding),
                   "remedy", to_json(advice.remedy), "sites", array_of(advice.sites));
}

json_t* leak_json(const Leak& leak) {
  return json_pack("{so so so so so}", "place", own_frame(leak.stack), "blocks",
                   to_json(leak.blocks.amount.count), "bytes", to_json(leak.blocks.amount.bytes),
                   "ranks", array_of(leak.blocks.ranks), "stack", array_of(leak.stack));
}

json_t* route_json(const Route& route) {
  return json_pack("{so so sb so}", "name", to_json(route.name), "bytes", to_json(route.bytes),
                   "complete", route.is_complete, "why", to_json(route.why));
}

json_t* total_json(const CallTotal& total) {
  return json_pack("{so so so}", "calls", to_json(total.calls), "bytes",
                   total.bytes ? to_json(*total.bytes) : json_null(), "ns", to_json(total.ns));
}

json_t* function_json(const std::pair<const std::string, FunctionProfile>& named) {
  const auto& [name, function] = named;
  json_t* forwarded = json_object();
  for (const auto& [reason, part] : function.forwarded)
    json_object_set_new(forwarded, reason.c_str(), total_json(part));
  json_t* object = json_pack("{so so so}", "function", to_json(name), "most_ns",
                             to_json(function.most_ns), "forwarded", forwarded);
  json_object_update_new(object, total_json(function));
  return object;
}

json_t* rank_time_json(const std::pair<const uint32_t, RankTime>& rank) {
  return json_pack("{so so so}", "rank", to_json(rank.first), "run_ns", to_json(rank.second.run_ns),
                   "mpi_ns", to_json(rank.second.mpi_ns));
}

json_t* open_calls_json(const std::pair<const std::string, OpenCalls>& open) {
  return json_pack("{so so so}", "function", to_json(open.first), "ranks",
                   array_of(open.second.ranks), "ns", to_json(open.second.longest_ns));
}

json_t* call_site_json(const CallSite& site) {
  return json_pack("{so so so so so}", "function", to_json(site.function), "place",
                   own_frame(site.stack), "ns", to_json(site.time.ns), "ranks",
                   array_of(site.time.ranks), "stack", array_of(site.stack));
}

json_t* fault_json(const Fault& fault) {
  const auto scene_json = [](const Fault::Scene& scene) {
    return json_pack("{so so so so so}", "rank", to_json(scene.rank), "role", to_json(scene.role),
                     "call", to_json(scene.call), "place", own_frame(scene.frames), "stack",
                     array_of(scene.frames));
  };
  return json_pack("{so so so so}", "kind", to_json(fault.kind), "details", to_json(fault.details),
                   "ranks", array_of(fault.ranks), "stacks", array_of(fault.scenes, scene_json));
}

json_t* trace_json(const RankTrace& rank) {
  return json_pack("{so so sb so so so}", "rank", to_json(rank.rank), "events",
                   to_json(rank.events), "exited", rank.exited, "duration_ns",
                   to_json(rank.pinned.end_ns()), "peak_pinned_bytes", to_json(rank.pinned.peak()),
                   "notes", object_of(rank.notes));
}

json_t* setup_json(const Statistics& statistics) {
  json_t* topics = json_object();
  for (const auto& [topic, sentences] : statistics.setup) {
    json_object_set_new(topics, topic.c_str(), array_of(sentences, [](const auto& said) {
                          return json_pack("{so so}", "sentence", to_json(said.first), "ranks",
                                           array_of(said.second));
                        }));
  }
  return topics;
}

// The outermost object, with a line for each member and each item of a list. An item is made only
// when its turn comes, since a tree of all stacks would take ten times the room of its text.
class Document {
 public:
  void add(const char* key, json_t* value) {
    start(key);
    dump(value);
  }

  template <class Items, class Convert>
  void add_list(const char* key, const Items& items, Convert convert) {
    start(key);
    const char* separator = "[\n    ";
    for (const auto& item : items) {
      text_ += std::exchange(separator, ",\n    ");
      dump(convert(item));
    }
    text_ += items.empty() ? "[]" : "\n  ]";
  }

  std::string finish() { return std::move(text_) + "\n}\n"; }

 private:
  void start(const char* key) { append(text_, text_.empty() ? "{" : ",", "\n  \"", key, "\": "); }

  void dump(json_t* value) {
    const auto write = [](const char* bytes, size_t size, void* text) {
      static_cast<std::string*>(text)->append(bytes, size);
      return 0;
    };
    json_dump_callback(value, write, &text_, JSON_ENCODE_ANY);
    json_decref(value);
  }

  std::string text_;
};

}  // namespace

std::string as_json(const Findings& findings) {
  const Job& job = findings.job;
  const auto total = [&](trace::Owner owner) { return to_json(total_of(findings.sites, owner)); };
  Document document;
  document.add("format", json_integer(kOutputFormat));
  document.add("job", to_json(job.id));
  document.add("ranks", to_json(job.ranks));
  document.add("program", or_null(job.statistics.program));
  document.add("other_jobs", array_of(job.other_jobs));
  document.add("problems", array_of(findings.problems));
  document.add_list("findings", findings.faults, fault_json);
  document.add("unfinished", array_of(job.statistics.unfinished));
  document.add_list("rank_times", job.statistics.profile.ranks, rank_time_json);
  document.add_list("functions", job.statistics.profile.functions, function_json);
  document.add_list("open_calls", job.statistics.profile.open_calls, open_calls_json);
  document.add_list("call_sites", findings.call_sites, call_site_json);
  document.add_list("paths", routes_of(job.statistics), route_json);
  document.add("setup", setup_json(job.statistics));
  document.add("counters", object_of(job.statistics.counters));
  document.add("totals", json_pack("{so so}", "pinion", total(trace::Owner::kPinion), "host",
                                   total(trace::Owner::kNativeMpi)));
  document.add_list("advice", findings.advice, advice_json);
  document.add_list("sites", findings.sites, site_json);
  document.add_list("never_freed", findings.leaks, leak_json);
  document.add_list("traces", job.tally.ranks, trace_json);
  return document.finish();
}

}  // namespace pinion::report
