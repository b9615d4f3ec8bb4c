// The checks. Whatever touches a driver or a foreign library runs in child processes.
#pragma once

#include <string>

#include "tools/pinion/doctor/finding.h"

namespace pinion::doctor {

// process.cc
Findings check_variables();
Finding check_witnesses(const Settings& settings);
// The part of that which runs in a copy of this command that has the library preloaded.
constexpr const char* kProveWitnessesFlag = "--prove-witnesses";
int prove_witnesses();

// lanes.cc
Finding check_shm(const Settings& settings);
Finding check_cross_memory(const Settings& settings);
Finding check_verbs(const Settings& settings);
Findings check_ports(const Settings& settings);
Finding check_locked_memory(bool has_adapter);

// gpus.cc
Finding check_cuda(const Settings& settings);
// These two need the GPU and their lane to work.
Finding check_cuda_ipc(const Settings& settings);
Finding check_gpudirect(const Settings& settings);

// mpis.cc
Findings check_installed_mpis(const Settings& settings);
Finding check_program(const std::string& word, const Settings& settings);

}  // namespace pinion::doctor
