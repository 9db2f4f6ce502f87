// Trains a recogniser of connected digits on sternway's tape and kernels, and measures its word error rate.
#include <sternway/sternway.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <iostream>

#include "blas.h"
#include "synthetic.h"
#include "training.h"

namespace digits {
namespace {

// Each test recording is heard this many times, among other neighbours each time.
constexpr int kTestPasses = 10;
constexpr int kProgressLines = 20;
constexpr std::size_t kTranscriptsShown = 5;

struct Settings {
  std::string folder;
  TrainingOptions training;
  int threads = sternway::get_num_threads();
  unsigned seed = 1;
};

void print_operator_times(const sternway::Profile& profile, double total_seconds) {
  std::printf("\n%-28s %8s %8s %6s\n", "operator", "calls", "seconds", "share");
  const auto print_row = [&](const std::string& name, const std::string& calls, double seconds) {
    std::printf("%-28s %8s %8.2f %5.1f%%\n", name.c_str(), calls.c_str(), seconds,
                100 * seconds / total_seconds);
  };
  double rest = total_seconds;
  for (const auto& [op, calls, seconds] : profile.times()) {
    print_row(op, std::to_string(calls), seconds);
    rest -= seconds;
  }
  print_row("(audio, features and Adam)", "", rest);
}

void train_and_report(Network& network, const Speakers& speakers, const TrainingOptions& options,
                      std::mt19937& random) {
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const int interval = std::max(1, options.steps / kProgressLines);
  int last_reported = 0;
  double loss_sum = 0;
  const sternway::Profile profile;
  train(network, speakers, options, random, [&](int step, double loss) {
    loss_sum += loss;
    if (step % interval != 0 && step != options.steps) return;
    std::printf("step %5d/%d  loss %7.4f  %5.1f s\n", step, options.steps, loss_sum / (step - last_reported),
                seconds());
    last_reported = step;
    loss_sum = 0;
  });
  print_operator_times(profile, seconds());
}

void test_and_report(const Network& network, const Speakers& speakers) {
  std::mt19937 random;  // not the training seed, so that all runs take the same test
  std::vector<Transcript> transcripts;
  for (int pass = 0; pass < kTestPasses; ++pass) {
    const auto more = transcribe(network, test_utterances(speakers, random));
    transcripts.insert(transcripts.end(), more.begin(), more.end());
  }
  std::shuffle(transcripts.begin(), transcripts.end(), random);
  for (const auto& [said, heard] : std::span(transcripts).first(kTranscriptsShown)) {
    std::printf("\nsaid:  %s\nheard: %s\n", spelled_out(said).c_str(), spelled_out(heard).c_str());
  }
  const WordErrors total = count_word_errors(transcripts);
  std::printf("\n%zu errors in %zu words (each test recording in %d utterances)\n", total.errors, total.words,
              kTestPasses);
  std::printf("word error rate: %.2f%%\n", total.percent());
}

void run(const Settings& settings) {
  sternway::set_num_threads(settings.threads);
  std::cout << "sternway " << sternway::version() << ", instruction set " << sternway::instruction_set()
            << ", threads " << settings.threads << ", OpenBLAS kernels for " << blas_core_name() << '\n';

  const bool synthetic = settings.folder.empty();
  const Corpus corpus = synthetic ? synthesise_corpus() : read_corpus(settings.folder, std::cerr);
  std::cout << "data: " << corpus.description << '\n'
            << count_recordings(corpus.train) << " recordings of " << corpus.train.size()
            << " speakers to train on, " << count_recordings(corpus.test) << " of " << corpus.test.size()
            << " to test on\n\n";

  std::mt19937 random(settings.seed);
  Network network(random);
  train_and_report(network, corpus.train, settings.training, random);
  std::cout << "\ntesting on " << (synthetic ? "synthetic voices" : "recordings")
            << " held out of training\n";
  test_and_report(network, corpus.test);
}

}  // namespace
}  // namespace digits

int main(int argc, char** argv) try {
  digits::restart_if_blas_misjudged_the_processor(argv);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // progress shows through a pipe too

  digits::Settings settings;
  CLI::App app("Trains a recogniser of connected digits and measures its word error rate.");
  app.add_option("folder", settings.folder,
                 "Recordings named {digit}_{speaker}_{index}.wav; without it, espeak-ng makes some")
      ->check(CLI::ExistingDirectory);
  app.option_defaults()->always_capture_default();
  const CLI::Range count(1, 1'000'000);
  app.add_option("--steps", settings.training.steps, "Training steps")->check(count);
  app.add_option("--batch-size", settings.training.batch_size, "Utterances per step")->check(count);
  app.add_option("--learning-rate", settings.training.peak_learning_rate, "Adam's rate at its peak")
      ->check(CLI::PositiveNumber);
  app.add_option("--threads", settings.threads, "Threads; the result does not depend on them")->check(count);
  app.add_option("--seed", settings.seed, "Seed of the first weights and of the training utterances");
  CLI11_PARSE(app, argc, argv);

  digits::run(settings);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
