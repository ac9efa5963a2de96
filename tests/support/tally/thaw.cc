#include "client/cli/cli.h"
#include "tests/support/tally/tally.pb.h"

int main(int argc, char** argv) {
  thaw::tally::Commands commands;
  return thaw::cli::ClientMain(argc, argv, commands);
}
