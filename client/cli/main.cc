#include "client/cli/cli.h"
#include "proto/commands.pb.h"

int main(int argc, char** argv) {
  thaw::Commands commands;
  return thaw::cli::ClientMain(argc, argv, commands);
}
