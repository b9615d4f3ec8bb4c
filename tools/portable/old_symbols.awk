# Reads lines of `readelf --wide --dyn-syms`, each after the name of its library. Writes each stub's
# assembly and version script to FOLDER/LIBRARY.s and FOLDER/LIBRARY.versions.

# GLIBC_2.2.5 is 205, and GLIBC_2.28 is 2800.
function age_of(version, parts) {
  split(version, parts, ".")
  return parts[2] * 100 + parts[3]
}

# glibc 2.32 and 2.34 moved functions into libc, and gave them a new version. A reference must name
# their former library: before 2.30 the loader fails if the library that is named lacks the symbol.
# Those of libanl, libresolv and libutil have no stub.
function library_in_2_28(library, name, age) {
  if (library != "libc" || (age != 3200 && age != 3400) || name == "__libc_start_main")
    return library
  if (name ~ /^dl/) return "libdl"
  if (name ~ /^(__)?(aio|lio|mq|shm|timer)_/) return "librt"
  if (name ~ /^_*(pthread|sem|thrd|mtx|cnd|tss)_|^call_once$/) return "libpthread"
  return ""
}

# Whether the old version does what today's headers declare. If it is other code, that is known only
# of libm, where old versions also support matherr, and of pthread_kill.
function is_compatible(key, library, name) {
  return old_address[key] == current_address[key] || name == "pthread_kill" ||
         (library == "libm" && name !~ /totalorder|fromfp/)
}

function define(library, name, key, file) {
  file = folder "/" library ".s"
  print (binding[key] == "WEAK" ? ".weak " : ".globl ") name >file
  if (type[key] != "OBJECT") {
    print ".text; .type " name ", %function; " name ": nop" >file
    return
  }
  # A program gets its own copy of a variable, which the variable's other names must share.
  print ".type " name ", %object; .size " name ", " size[key] >file
  if ((library, old_address[key]) in variable) {
    print ".set " name ", " variable[library, old_address[key]] >file
  } else {
    print ".data; .balign 16; " name ": .zero " size[key] >file
    variable[library, old_address[key]] = name
  }
}

$NF ~ /@GLIBC_2\.[0-9.]+$/ && $5 != "TLS" {
  count = split($NF, words, "@")
  key = $1 " " words[1]
  age = age_of(words[count])
  if (count == 3) {  # NAME@@VERSION is the default, which the headers declare.
    keys[++known] = key
    current_age[key] = age
    current_address[key] = $3
  }
  if (age <= 2800 && age >= old_age[key] + 0) {
    old_age[key] = age
    old_version[key] = words[count]
    old_address[key] = $3
    size[key] = $4
    type[key] = $5
    binding[key] = $6
  }
}

END {
  for (i = 1; i <= known; ++i) {
    key = keys[i]
    split(key, words, " ")
    library = library_in_2_28(words[1], words[2], current_age[key])
    if (!(key in old_version) || library == "") continue
    if (!is_compatible(key, words[1], words[2]) || defined[library, words[2]]++) continue
    define(library, words[2], key)
    node = library " " old_version[key]
    if (!(node in members)) nodes[++node_count] = node
    members[node] = members[node] " " words[2] ";"
  }
  for (i = 1; i <= node_count; ++i) {
    split(nodes[i], words, " ")
    print words[2] " {" members[nodes[i]] " };" >(folder "/" words[1] ".versions")
  }
}
