#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/worker/stages/manifold/made_up_movies.h"

namespace thaw::manifold {
namespace {

using Table = std::vector<std::vector<double>>;

// Marginals or max-marginals, over every joint state.
Table Enumerated(const std::vector<Edge>& edges, const Table& priors, bool max_product) {
  const int nodes = priors.size(), states = priors[0].size();
  Table exact(nodes, std::vector<double>(states));
  std::vector<int> state(nodes);
  for (int joint = 0; joint < std::pow(states, nodes); ++joint) {
    double weight = 1;
    for (int node = 0, rest = joint; node < nodes; ++node, rest /= states) {
      weight *= priors[node][state[node] = rest % states];
    }
    for (const Edge& edge : edges)
      weight *= edge.potentials[state[edge.first] * states + state[edge.second]];
    for (int node = 0; node < nodes; ++node) {
      double& entry = exact[node][state[node]];
      entry = max_product ? std::max(entry, weight) : entry + weight;
    }
  }
  for (std::vector<double>& row : exact) {
    const double total = std::reduce(row.begin(), row.end());
    for (double& entry : row) entry /= total;
  }
  return exact;
}

TEST(Belief, EqualsEnumerationOnTrees) {
  std::mt19937 random(1);
  std::lognormal_distribution<double> potential(0, 2);
  for (int trial = 0; trial < 40; ++trial) {
    const int nodes = 1 + trial % 7, states = 2 + trial % 3;
    const auto draw = [&](int count) {
      std::vector<double> values(count);
      for (double& value : values) value = potential(random);
      return values;
    };
    Table priors = {draw(states)};
    std::vector<Edge> edges;
    for (int node = 1; node < nodes; ++node) {
      priors.push_back(draw(states));
      edges.push_back({node, static_cast<int>(random() % node), draw(states * states)});
      if (random() % 2 == 0) std::swap(edges.back().first, edges.back().second);
    }
    for (const bool max_product : {false, true}) {
      const Beliefs beliefs = Propagate(edges, priors, {max_product, trial % 2 * 0.5, 1e-13});
      EXPECT_TRUE(beliefs.converged);
      const Table exact = Enumerated(edges, priors, max_product);
      for (int i = 0; i < nodes * states; ++i) {
        EXPECT_NEAR(beliefs.of_node[i / states][i % states], exact[i / states][i % states], 1e-8);
      }
    }
  }
}

std::vector<Portrait> PortraitsOf(const MadeUpMovies& scene) {
  std::vector<Portrait> portraits(scene.directions);
#pragma omp parallel for
  for (int d = 0; d < scene.directions; ++d) portraits[d] = scene.PortraitOf(d);
  return portraits;
}

const std::vector<Rotation> no_symmetry = {Rotation()};

TEST(Propagation, SolvesThePapersSyntheticTest) {
  const MadeUpMovies scene;
  const std::vector<Portrait> portraits = PortraitsOf(scene);
  const Graph graph = Connect(portraits, no_symmetry, scene.WidthRadians(), 1);
  const std::vector<Advice> anchors = {scene.Anchor(8), scene.Anchor(150)};
  for (const bool max_product : {false, true}) {
    const Labelling found = Propagation(portraits, graph, anchors, {max_product, 0.2}).Run(1)[0];
    EXPECT_TRUE(found.converged);
    EXPECT_EQ(found.components, 1);
    for (int d = 0; d < scene.directions; ++d)
      EXPECT_EQ(found.labels[d].state, scene.TrueState(d)) << d;
  }
}

TEST(Propagation, AnchorsEveryComponentAndObeysRejections) {
  const MadeUpMovies scene{.directions = 12, .movies = 2, .cap_degrees = 12};
  std::vector<Portrait> portraits = PortraitsOf(scene);
  for (int d = 0; d < 2; ++d) portraits[10 + d].frame = ViewRotation(0.02 * d, kPi / 2);
  portraits[11].movies[1].strength = 3;
  const std::vector<Advice> advice = {
      scene.Anchor(1), {Advice::kReject, 5, 0}, {Advice::kReject, 6, 1}};
  const Labelling found =
      Propagation(portraits, Connect(portraits, no_symmetry, scene.WidthRadians(), 1), advice, {})
          .Run(1)[0];
  EXPECT_EQ(found.components, 2);
  EXPECT_EQ(found.labels[1].anchor, Label::kUsers);
  EXPECT_EQ(found.labels[11].anchor, Label::kAutomatic);
  EXPECT_EQ(found.labels[11].SignedMovie(), 2);
  EXPECT_EQ(std::ranges::count(found.labels, Label::kNone, &Label::anchor), 10);
  EXPECT_EQ(found.labels[5].SignedMovie(), 0);
  EXPECT_EQ(std::abs(found.labels[6].SignedMovie()), 2);
  EXPECT_EQ(found.labels[4].SignedMovie(), -2);
}

// Their flows are the same, so their HOGs cannot tell them apart.
TEST(Propagation, TellsAMotionFromItsFaintDuplicate) {
  const MadeUpMovies scene{.directions = 30, .movies = 1, .cap_degrees = 25};
  std::vector<Portrait> portraits(scene.directions);
  for (int d = 0; d < scene.directions; ++d) {
    const int movie = scene.TrueState(d) / 2, pixels = scene.size * scene.size;
    const std::vector<float> frames = scene.Frames(d, movie);
    Movie full{FlowOf(Manifolds::OnCpu(), scene.size, BlockMeans(scene.size, frames)).value()};
    Movie faint = full;
    for (int i = 0; i < pixels; ++i) {
      full.change.push_back(frames[frames.size() - pixels + i] - frames[i]);
      faint.change.push_back(0.15F * full.change[i]);
    }
    portraits[d] = {.frame = scene.Frame(d),
                    .size = scene.size,
                    .movies = d % 3 == 0 ? std::vector{faint, full} : std::vector{full, faint}};
  }
  const std::vector<Advice> anchor = {{.direction = 1, .movie = 1}};
  const Labelling found =
      Propagation(portraits, Connect(portraits, no_symmetry, scene.WidthRadians(), 1), anchor, {})
          .Run(1)[0];
  for (int d = 0; d < scene.directions; ++d) {
    EXPECT_EQ(found.labels[d].SignedMovie(), (d % 3 == 0 ? 2 : 1) * (d % 4 == 0 ? -1 : 1)) << d;
    EXPECT_GT(found.labels[d].agreement, 0.8);
  }
}

absl::StatusOr<std::vector<Advice>> Read(const std::string& text) {
  return ReadAdvice(io::FileFromString("anchors.csv", text), 5);
}

TEST(Advice, ReadsTablesAsPeopleSaveThem) {
  for (const char* text :
       {"direction,role,movie\n12,second,-3\n4,reject,0\n",
        "\xEF\xBB\xBFMy anchors\r\nMovie;Role;Direction\r\n-3;Second;12\r\n\r\n0;REJECT;4\r\n",
        "direction role movie\n12 second -3.0\n4 reject 0\n12 second -3\n"}) {
    const absl::StatusOr<std::vector<Advice>> advice = Read(text);
    ASSERT_TRUE(advice.ok()) << advice.status();
    ASSERT_EQ(advice->size(), 2);
    EXPECT_EQ((*advice)[0].role, Advice::kSecond);
    EXPECT_EQ((*advice)[0].direction, 11);
    EXPECT_EQ((*advice)[0].state(), 5);
    EXPECT_EQ((*advice)[1].role, Advice::kReject);
  }
}

TEST(Advice, NamesWhatIsWrong) {
  const auto message = [](const std::string& rows) {
    const absl::StatusOr<std::vector<Advice>> advice = Read("direction,role,movie\n" + rows);
    const absl::Status status =
        advice.ok() ? CheckDirections(*advice, "anchors.csv", 2) : advice.status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << rows;
    return std::string(status.message());
  };
  for (const auto& [rows, cause] : std::vector<std::pair<std::string, std::string>>{
           {"1,third,1", "must be first, second or reject"},
           {"0,first,1", "numbered from 1"},
           {"1,first,6", "from 1 to 5"},
           {"1,first,0", "from 1 to 5"},
           {"1,first,1.5", "from 1 to 5"},
           {"1,first,1\n1,first,-1", "line 3 contradicts line 2"},
           {"1,first,1\n1,second,-1", "contradicts"},
           {"1,reject,0\n1,first,2", "contradicts"},
           {"3,first,1", "only 2"},
           {"1,reject,0\n2,reject,0", "every direction"}}) {
    EXPECT_NE(message(rows).find(cause), std::string::npos) << message(rows);
  }
}

}  // namespace
}  // namespace thaw::manifold
