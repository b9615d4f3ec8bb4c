// Arguments: a number of rounds, then builds of mock_mpi_user.c, each followed by what MPI_Barrier
// must return to it. A thread for each opens it, looks that function up, and closes it again.

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static int rounds;

static void* churn(void* argument) {
  char** words = argument;
  for (int round = 0; round < rounds; ++round) {
    void* module = dlopen(words[0], RTLD_LAZY);
    const int result = ((int (*)(void))dlsym(module, "MPI_Barrier"))();
    if (result != atoi(words[1]) || ((int (*)(void))dlsym(module, "tail_call"))() != result) {
      return "wrong";
    }
    dlclose(module);
  }
  return "ok";
}

int main(int argc, char** argv) {
  pthread_t threads[argc];
  rounds = atoi(argv[1]);
  for (int word = 2; word < argc; word += 2)
    pthread_create(&threads[word], NULL, churn, &argv[word]);
  for (int word = 2; word < argc; word += 2) {
    void* verdict = NULL;
    pthread_join(threads[word], &verdict);
    puts(verdict);
  }
  return 0;
}
