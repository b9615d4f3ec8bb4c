# Turns the lines of several runs of device.c into ratios. The Nth run of one mode is paired with
# the Nth of the other. It fails on a missed target; with -v brief=1 it passes no judgement.

{ times[$1 " " $2, ++runs[$1 " " $2]] = $3 }

# Sorts values[1..count], and returns their median.
function median(values, count,    i, j, value) {
  for (i = 2; i <= count; ++i) {
    value = values[i]
    for (j = i; j > 1 && values[j - 1] > value; --j) values[j] = values[j - 1]
    values[j] = value
  }
  return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}

# The target is the least speed-up of `subject` over `baseline`.
function compare(label, subject, baseline, target,    count, i, ours, theirs, ratios, ratio) {
  count = runs[subject]
  if (count == 0 || count != runs[baseline]) {
    print "no figures for " label
    exit 1
  }
  for (i = 1; i <= count; ++i) {
    ours[i] = times[subject, i]
    theirs[i] = times[baseline, i]
    ratios[i] = theirs[i] / ours[i]
  }
  ratio = median(ratios, count)
  if (!brief && ratio < target) missed = 1
  printf "%-44s%10.1f%10.1f%10.2f%8.2f to %-6.2f%8.2f  %s\n", label, median(ours, count),
    median(theirs, count), ratio, ratios[1], ratios[count], target,
    (brief ? "-" : ratio >= target ? "met" : "MISSED")
}

END {
  large = brief ? "1 MiB" : "64 MiB"
  print "Microseconds, one way for a ping-pong; medians of " runs["direct small"] " interleaved runs."
  if (brief) print "These figures come from a test double, and are meaningless for speed."
  printf "%-44s%10s%10s%10s%18s%8s\n", "", "Pinion", "baseline", "speed-up", "range      ", "target"
  compare(large ", against staging by hand", "direct large", "staged large", 5)
  compare("8 B, against staging by hand", "direct small", "staged small", 1)
  compare("26 x 256 KiB halo, against staging by hand", "direct halo", "staged halo", 3)
  compare("Allreduce of " large ", against the same", "direct allreduce", "staged allreduce", 5)
  compare("Alltoall of " large ", against the same", "direct alltoall", "staged alltoall", 5)
  compare(large " from a pool, against cudaMalloc", "direct pool", "direct large", 1 / 1.1)
  compare(large " of VMM, against cudaMalloc", "direct vmm", "direct large", 1 / 1.1)
  compare("100,000 blocks, against contiguous", "direct strided", "direct contiguous", 1 / 1.5)
  exit missed
}
