#include <gmock/gmock.h>

#include <set>

#include "data/survey.h"
#include "tests/support/photos.h"

// Data sets laid out as people download them.
namespace trainctl::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Downloads : public ::testing::Test {
 protected:
  Data open(DataSpec spec = {}, const std::string& folder = "set") const {
    spec.data_dir = box / folder;
    return open_data(spec);
  }
  /// The classes, and each one's training, validation and any test images.
  std::string found(const DataSpec& spec = {}, const std::string& folder = "set") const {
    const Data data = open(spec, folder);
    const size_t classes = data.class_names.size();
    std::string text;
    for (size_t c = 0; c < classes; ++c) {
      text += fmt::format("{} {}+{}{} ", data.class_names[c], data.train->class_counts(classes)[c],
                          data.val->class_counts(classes)[c],
                          data.test ? fmt::format("+{}", data.test->class_counts(classes)[c]) : "");
    }
    return text;
  }
  std::string refusal(const DataSpec& spec = {}) const {
    return refusal_of([&] { open(spec); });
  }
  /// FOLDER/p0.jpg and so on.
  void write_flat(const std::string& folder, int count) const {
    for (int i = 0; i < count; ++i)
      box.write(fmt::format("{}/p{}.jpg", folder, i), tinted_ppm(i % 2, i + 100 * folder.size()));
  }

  Sandbox box;
};

TEST_F(Downloads, SplitsGoByAnyUsualNameAndNesting) {
  int index = 0;
  for (const auto& [train, val] : {std::pair{"seg_train/seg_train", "seg_test/seg_test"},
                                   {"Training", "Testing"},
                                   {"training_set", "test_set"},
                                   {"archive/data/TRAIN", "archive/data/Valid"},
                                   {"train2017", "val2017"},
                                   {"trainImages", "testImages"}}) {
    const std::string top = std::to_string(++index) + "/";
    write_classes(box, top + train, {3, 4});
    write_classes(box, top + val, {1, 2});
    if (index == 1) write_flat(top + "seg_pred/seg_pred", 2);
    EXPECT_EQ(found({.split_rules = SplitRules::second}, top), "cat 3+1 dog 4+2 ") << train;
    const bool is_test = index != 4 && index != 5;
    EXPECT_EQ(found({}, top), is_test ? "cat 2+1+1 dog 3+1+2 " : "cat 3+1 dog 4+2 ") << train;
  }
}

TEST_F(Downloads, SplitsMayLieInsideTheClasses) {
  write_flat("set/cat/train", 3);
  write_flat("set/cat/test", 1);
  write_flat("set/mouse/train", 4);
  write_flat("set/mouse/test", 2);
  EXPECT_EQ(found(), "cat 2+1+1 mouse 3+1+2 ");
}

TEST_F(Downloads, NamesOfSplitsAreNeverClassesButATrainIsOne) {
  write_flat("set/train", 4);
  write_flat("set/test", 4);
  EXPECT_THAT(refusal(), AllOf(HasSubstr("no labelled training images"), HasSubstr("--labels")));
  write_classes(box, "vehicles", {2, 2, 2}, {"bus", "car", "train"});
  EXPECT_EQ(found({}, "vehicles"), "bus 1+1 car 1+1 train 1+1 ");
}

TEST_F(Downloads, TheOnlyFolderWithClassesIsTheData) {
  write_classes(box, "set/flower_photos", {3, 3});
  box.write("set/annotations/a.xml", "<a/>");
  EXPECT_EQ(found(), "cat 2+1 dog 2+1 ");
}

TEST_F(Downloads, AnUnlabelledTestFolderIsLeftOutWithANotice) {
  write_classes(box, "set/Train", {20, 20});
  write_flat("set/Test", 3);
  EXPECT_EQ(found(), "cat 18+2 dog 18+2 ");
  EXPECT_THAT(open().notices, ElementsAre(HasSubstr("Test has no labels"), HasSubstr("left out 3 images"),
                                          HasSubstr("is held out")));
  EXPECT_EQ(found({.val_fraction = 0.25}), "cat 15+5 dog 15+5 ");
}

TEST_F(Downloads, ValidationMayLackAClass) {
  write_classes(box, "set/train", {2, 2, 2});
  write_classes(box, "set/val", {1, 0, 1});
  EXPECT_EQ(found(), "cat 2+1 dog 2+0 fox 2+1 ");
  EXPECT_THAT(open().notices, ElementsAre(HasSubstr("no image of dog")));
}

TEST_F(Downloads, AnAmbiguousLayoutNamesWhatSettlesIt) {
  write_classes(box, "set/train", {2, 2});
  write_classes(box, "set/val_a", {1, 1});
  write_classes(box, "set/val_b", {3, 3});
  EXPECT_THAT(refusal(), AllOf(HasSubstr("val_a and"), HasSubstr("val_b could be"), HasSubstr("--val-dir")));
  EXPECT_EQ(found({.val_dir = box / "set/val_b"}), "cat 2+3 dog 2+3 ");
}

TEST_F(Downloads, TinyImageNetsValidationLabelsComeFromItsList) {
  write_classes(box, "set/train", {3, 3}, {"cat/images", "dog/images"});
  box.write("set/train/cat/cat_boxes.txt", "0.ppm\t0\t0\t7\t7\n");
  box.write("set/wnids.txt", "cat\ndog\n");
  write_flat("set/val/images", 3);
  write_flat("set/test/images", 3);
  box.write("set/val/val_annotations.txt",
            "p0.jpg\tdog\t0\t0\t7\t7\np1.jpg\tcat\t0\t0\t7\t7\np2.jpg\tdog\t0\t0\t7\t7\n");
  EXPECT_EQ(found(), "cat 3+1 dog 3+2 ");
  EXPECT_EQ(open().val->name(0), box / "set/val/images/p1.jpg");
}

TEST_F(Downloads, AListGivesTheSameDataHoweverItIsSaved) {
  write_flat("set/images", 4);
  std::set<uint64_t> fingerprints;
  for (const std::string& list : std::vector<std::string>{
           "file,label\np0.jpg,cat\np1.jpg,dog\np2.jpg,cat\np3.jpg,dog\n",
           "\xef\xbb\xbfImage ID;Class\r\n\r\np3;dog\r\np0;cat\r\np1; dog \r\np2;cat\r\n;\r\n",
           "My pets\n\nfile,label\np0.jpg,cat\np1.jpg,dog\np2.jpg,cat\np3.jpg,dog\n",
           "My pets;;\nSaved in May;;\n;;\nclass;size;file\ncat;1;p0\ndog;1;p1\ncat;1;p2\ndog;1;p3\n",
           "images/p0.jpg cat\n./images/p1.jpg  dog\nimages\\p2.jpg cat\nP3.JPG dog",
           ",label,path,note\n0,cat,\"/home/ann/images/p0.jpg\",\"a, "
           "b\"\n1,dog,p1.jpg,\n2,cat,p2.jpg,\n3,dog,p3.jpg,\n"}) {
    box.write("set/labels.csv", list);
    EXPECT_EQ(found(), "cat 1+1 dog 1+1 ") << list;
    fingerprints.insert(open().train->fingerprint());
  }
  EXPECT_EQ(fingerprints.size(), 1);
}

TEST_F(Downloads, KagglesLayoutAndAColumnOfSplits) {
  write_flat("set/train", 4);
  write_flat("set/test", 2);
  box.write("set/train.csv", "id,target\np0,10\np1,2\np2,10\np3,2\n");
  box.write("set/test.csv", "id\np0\np1\n");
  box.write("set/sample_submission.csv", "id,target\np0,2\np1,2\n");
  EXPECT_EQ(found(), "2 1+1 10 1+1 ");
  write_flat("other", 4);
  box.write("other/meta.csv",
            "file,class,split\np0.jpg,a,train\np1.jpg,b,train\np2.jpg,b,train\np3.jpg,a,valid\n");
  EXPECT_EQ(found({}, "other"), "a 1+1 b 2+0 ");
}

TEST_F(Downloads, WhatIsWrongWithAListIsNamed) {
  write_flat("set", 4);
  const std::string rows = "p0.jpg,a,x\np1.jpg,b,x\np2.jpg,a,y\np3.jpg,b,y\n";
  const auto with = [&](const std::string& list) {
    box.write("set/labels.csv", list);
    return refusal();
  };
  EXPECT_THAT(with(std::string("p\0q\0", 4)), HasSubstr("Save it as UTF-8"));
  EXPECT_THAT(with(rows + "p0.jpg,b,x\n"), HasSubstr("gives p0.jpg two labels, a and b"));
  for (const std::string label : {"A", "a.", "\uff41"})
    EXPECT_THAT(with(rows + fmt::format("p0.jpg,{},x\n", label)), HasSubstr("differ only in case"));
  EXPECT_THAT(with("gone.jpg,b,x\n" + rows),
              AllOf(HasSubstr("labels.csv lists \"gone.jpg\""), HasSubstr("--skip-bad-images")));
  EXPECT_EQ(found({.skip_bad_images = true}), "a 1+1 b 1+1 ");
  EXPECT_THAT(with("file,kind,place\n" + rows),
              AllOf(HasSubstr("(file, kind, place)"), HasSubstr("--label-column")));
  EXPECT_EQ(found({.label_column = "Place"}), "x 1+1 y 1+1 ");
  EXPECT_THAT(refusal({.label_column = "colour"}), HasSubstr("--label-column"));
}

/// Eight images that are named by their numbers, in "set/images". Even ones are cats.
class NumberedImages : public Downloads {
 protected:
  NumberedImages() {
    for (int i = 0; i < 8; ++i) box.write(fmt::format("set/images/{}.jpg", i), tinted_ppm(i % 2, i));
  }
  void write_list(const std::string& header, const std::function<std::string(int)>& row, int rows = 8) const {
    std::string text = header;
    for (int i = 0; i < rows; ++i) text += row(i) + '\n';
    box.write("set/labels.csv", text);
  }
  static const char* animal(int image) { return image % 2 == 0 ? "cat" : "dog"; }
};

TEST_F(NumberedImages, TheNumbersOfRowsAreNotTakenForFiles) {
  // Row k is of image k + 1, so the rows' numbers would swap the classes.
  const auto row = [](int k) { return fmt::format("{},{},{}", k, (k + 1) % 8, animal(k + 1)); };
  for (const char* header : {",id,label\n", "Unnamed: 0,photo,label\n", "row,image_id,label\n"}) {
    write_list(header, row);
    const Data data = open();
    for (int64_t i = 0; i < data.train->size(); ++i)
      EXPECT_EQ(data.train->label(i), std::stoi(fs::path(data.train->name(i)).stem()) % 2) << header;
  }
  write_list("a,b,label\n", row);
  EXPECT_THAT(refusal(), HasSubstr("columns a and b both name images"));
}

TEST_F(NumberedImages, AColumnForEachClassGivesItsHeading) {
  write_list("filename, cat, dog, fox\n",
             [](int i) { return fmt::format("{}.jpg, {}, {}, 0", i, 1 - i % 2, i % 2); });
  EXPECT_EQ(found(), "cat 3+1 dog 3+1 ");
  write_list("filename,cat,dog\n", [](int i) { return fmt::format("{}.jpg,1,{}", i, i % 2); });
  EXPECT_THAT(refusal(), HasSubstr("line 3: it gives 1.jpg several labels, cat, dog"));
}

TEST_F(NumberedImages, ARowThatWouldLoseOrMergeClassesIsRefusedWithItsLine) {
  const auto refusal_with = [&](const char* label) {
    write_list("# notes\r\nfile,label\r\n\r\n",
               [&](int i) { return fmt::format("{}.jpg,{}", i, i == 2 ? label : animal(i)); });
    return refusal();
  };
  EXPECT_THAT(refusal_with("\"cat"), HasSubstr("line 6: a quotation mark opens a cell"));
  EXPECT_THAT(refusal_with("cat, tabby"), HasSubstr("line 6: it has 3 cells, and the header has 2"));
  for (const char* both : {"cat dog", "cat|dog", "\"dog, cat\""})
    EXPECT_THAT(refusal_with(both),
                AllOf(HasSubstr("line 6"), HasSubstr("is several of the list's other labels")));
}

TEST_F(NumberedImages, SpellingsOfOneLabelAreOneClassAndWordsStayTogether) {
  using Labels = std::array<const char*, 4>;
  const auto found_with = [&](const char* separator, const Labels& labels) {
    write_list("", [&](int i) { return fmt::format("{}.jpg{}{}", i, separator, labels[i % 4]); });
    return found();
  };
  EXPECT_EQ(found_with(",", {"0", "1.0", "0.0", "1"}), "0 3+1 1 3+1 ");
  EXPECT_EQ(found_with(",", {"e\u0301", "x", "\u00e9", "x"}), "x 3+1 \u00e9 3+1 ");
  EXPECT_EQ(found_with(" ", {"big cat", "big dog", "big cat", "big dog"}), "big cat 3+1 big dog 3+1 ");
  EXPECT_EQ(found_with(" ", {"A320", "Cessna 172", "A320", "Cessna 172"}), "A320 3+1 Cessna 172 3+1 ");
  EXPECT_EQ(found_with(" ", {"cat 0 1", "dog 2 3", "cat 4 5", "dog 6 7"}), "cat 3+1 dog 3+1 ");
  EXPECT_EQ(found_with(",", {"n1 0 1 2 3", "n2 0 1 2 3 n2 1 1 5 5", "n1 4 4 7 7", "n2 2 2 3 3"}),
            "n1 3+1 n2 3+1 ");
}

TEST_F(NumberedImages, LinesOfJsonAreAList) {
  std::string lines;
  for (int i = 0; i < 8; ++i)
    lines += fmt::format(R"({{"label": {}, "file_name": "images/{}.jpg"}})", i % 2, i) + '\n';
  box.write("set/metadata.jsonl", lines);
  EXPECT_EQ(found(), "0 3+1 1 3+1 ");
  box.write("set/metadata.jsonl", lines + "\n{\"label\": ");
  EXPECT_THAT(refusal(), HasSubstr("metadata.jsonl, line 10 is not a JSON object"));
}

TEST_F(NumberedImages, ThoseThatNoRowNamesAreCounted) {
  write_list(
      "file,label\n", [](int i) { return fmt::format("{}.jpg,{}", i, animal(i)); }, 6);
  EXPECT_THAT(open().notices, AllOf(Contains(HasSubstr("left out 2 images")),
                                    Contains(HasSubstr("files in column file, and labels in column label"))));
}

TEST_F(Downloads, ListsBesideMasksGiveTheClasses) {
  for (int i = 0; i < 6; ++i) {
    box.write(fmt::format("set/images/pet_{}.jpg", i), tinted_ppm(i % 2, i));
    box.write(fmt::format("set/annotations/trimaps/pet_{}.png", i), tinted_ppm(2, i));
  }
  box.write("set/annotations/trainval.txt", "pet_0 1 1 1\npet_1 2 1 2\npet_2 1 1 1\npet_3 2 1 2\n");
  box.write("set/annotations/test.txt", "pet_4 1 1 1\npet_5 2 1 2\n");
  EXPECT_EQ(found(), "1 1+1+1 2 1+1+1 ");
  EXPECT_EQ(open().test->name(0), box / "set/images/pet_4.jpg");
}

TEST_F(Downloads, ListsOfSplitsDecideWhichImagesOfTheFoldersAreTrainedOn) {
  write_classes(box, "set", {4, 4});
  const auto list = [&](const std::string& name, const std::vector<int>& images, bool has_labels) {
    std::string text;
    for (const int i : images)
      text += fmt::format("./cat/{0}.ppm{1}\n./dog/{0}.ppm{2}\n", i, has_labels ? " 0" : "",
                          has_labels ? " 1" : "");
    box.write("set/" + name, text);
  };
  for (const bool has_labels : {true, false}) {
    list("train_list.txt", {0, 1}, has_labels);
    list("val_list.txt", {2}, has_labels);
    list("test_list.txt", {3}, has_labels);
    EXPECT_EQ(found(), "cat 2+1+1 dog 2+1+1 ");
    EXPECT_EQ(open().val->name(0), box / "set/cat/2.ppm");
  }
  box.write("set/train_list.txt", "cat/0.ppm 0\ncat/1.ppm 1\ndog/0.ppm 2\ndog/1.ppm 0\n");
  EXPECT_THAT(refusal(),
              AllOf(HasSubstr("by its 2 class folders with --class-depth 1, or by the 3 labels of"),
                    HasSubstr("--labels")));
}

TEST_F(Downloads, ListsSayWhichDepthOfFoldersHoldsTheClasses) {
  const std::vector<std::string> leaves{"pets/cat", "pets/dog", "wild/fox"};
  std::map<std::string, std::string> lists, coarse;
  for (const std::string split : {"train", "val"}) {
    write_classes(box, "set/" + split, {1, 1, 1}, leaves);
    for (int label = 0; label < 3; ++label) {
      lists[split] += fmt::format("{}/{}/0.ppm, {}, {}\n", split, leaves[label], label, label / 2);
      coarse[split] += fmt::format("{}/{}/0.ppm, {}\n", split, leaves[label], label / 2);
    }
  }
  const uint64_t of_the_folders = open({.class_depth = 1}).train->fingerprint();
  for (const auto& [split, text] : lists) box.write("set/" + split + ".txt", text);
  EXPECT_EQ(found(), "cat 1+1 dog 1+1 fox 1+1 ");
  // Lists that only repeat the folders leave the data as it was, so its runs still resume.
  write_flat("set/test", 2);
  box.write("set/test.txt", "test/p0.jpg, 0\ntest/p1.jpg, 1\n");
  for (const auto& [split, text] : coarse) box.write("set/" + split + ".txt", text);
  EXPECT_EQ(open({.split_rules = SplitRules::second}).train->fingerprint(), of_the_folders);
}

TEST_F(Downloads, FoldersInsideClassesAreReadOnlyAtADepthThatIsGiven) {
  write_classes(box, "set/train/pets", {3, 4});
  write_classes(box, "set/train/wild", {2, 2}, {"fox", "owl"});
  write_classes(box, "set/train", {5}, {"fish"});
  write_classes(box, "set/val/pets", {1, 2});
  EXPECT_THAT(refusal(),
              AllOf(HasSubstr("3 classes (fish, pets, wild) with --class-depth 1"),
                    HasSubstr("5 (fish, pets/cat, pets/dog, wild/fox, wild/owl) with --class-depth 2")));
  EXPECT_EQ(found({.class_depth = 2}), "cat 3+1 dog 4+2 fish 5+0 fox 2+0 owl 2+0 ");
  write_classes(box, "set/val", {1}, {"fish"});
  EXPECT_EQ(found({.class_depth = 1}), "fish 5+1 pets 7+3 wild 4+0 ");
  EXPECT_EQ(found({.split_rules = SplitRules::second}), found({.class_depth = 1}));
  write_classes(box, "set/train/wild", {2});
  EXPECT_EQ(found({.class_depth = 2}),
            "fish 5+1 pets/cat 3+1 pets/dog 4+2 wild/cat 2+0 wild/fox 2+0 wild/owl 2+0 ");
}

TEST_F(Downloads, FoldersThatAListContradictsAreNoClasses) {
  std::string list = "image_id,dx\n";
  for (int i = 0; i < 12; ++i) {
    box.write(fmt::format("set/part_{}/p{}.jpg", i / 6, i), tinted_ppm(i % 3, i));
    list += fmt::format("p{},{}\n", i, animals()[i % 3]);
  }
  const std::string labels = box.write("set/metadata.csv", list);
  EXPECT_THAT(refusal(),
              AllOf(HasSubstr("2 class folders with --class-depth 1"), HasSubstr("3 labels of " + labels)));
  EXPECT_EQ(found({.labels = labels}), "cat 3+1 dog 3+1 fox 3+1 ");
  EXPECT_EQ(found({.class_depth = 1}), "part_0 5+1 part_1 5+1 ");
}

TEST_F(Downloads, ListsAboutSomeImagesDoNotReplaceTheClassFolders) {
  write_classes(box, "set", {6, 3});
  box.write("set/blurry.txt", "cat/0.ppm\ncat/1.ppm\ndog/0.ppm\ndog/1.ppm\n");
  box.write("set/reviewed.txt", "cat/2.ppm\ncat/1.ppm\ndog/2.ppm\ndog/1.ppm\n");
  EXPECT_EQ(found(), "cat 5+1 dog 2+1 ");
  for (const char* list : {"set/blurry.txt", "set/reviewed.txt"}) fs::remove(box / list);
  std::string ages = "file,age\n";
  for (int i = 0; i < 6; ++i) ages += fmt::format("cat/{}.ppm,{}\n", i, i < 3 ? "young" : "old");
  box.write("set/ages.csv", ages);
  EXPECT_THAT(refusal(), HasSubstr("can be read in two ways"));
}

TEST_F(Downloads, EveryImageAndListThatIsNotUsedIsReported) {
  write_classes(box, "set/train", {3, 3});
  write_classes(box, "set/val", {1, 1});
  write_flat("set/extra/2020", 3);
  write_flat("set/train", 2);
  box.write("set/boxes.csv", "x,y\n1,2\n");
  EXPECT_THAT(open().notices,
              ElementsAre(HasSubstr(fmt::format("left out 5 images that no split has: 3 in {}, 2 in {}",
                                                box / "set/extra/2020", box / "set/train")),
                          HasSubstr("boxes.csv")));
}

TEST_F(Downloads, AFileOfNamesNamesNumberedLabels) {
  write_flat("set/images", 6);
  const auto with = [&](int first, const std::string& file, const std::string& names) {
    std::string list = "file,label\n";
    for (int i = 0; i < 6; ++i) list += fmt::format("p{}.jpg,{}\n", i, first + (i < 2 ? 0 : 1));
    box.write("set/train.csv", list);
    box.write("set/" + file, names);
    std::string classes = found();
    fs::remove(box / ("set/" + file));
    return classes;
  };
  for (const auto& [first, file, names] : {std::tuple{0, "classes.txt", "snow owl\r\ncat\r\n\r\n"},
                                           {1, "classes.txt", "snow owl\ncat"},
                                           {1, "classes.txt", "2 cat\n1 snow owl\n"},
                                           {9, "label_names.csv", "name,id\nsnow owl,9\ncat,10\n"},
                                           {0, "classes.csv", "My birds\nid,name\n0.0,snow owl\n1.0,cat\n"},
                                           {0, "labels.json", R"(["snow owl", " cat"])"},
                                           {1, "cat_to_name.json", R"({"2": "cat", "1": "snow owl"})"}})
    EXPECT_EQ(with(first, file, names), "snow owl 1+1 cat 3+1 ") << names;
  EXPECT_EQ(with(0, "classes.txt", "a\nb\nc\n"), "0 1+1 1 3+1 ");
  EXPECT_EQ(with(1, "classes.txt", "a\nb\nc\n"), "1 1+1 2 3+1 ") << "the names could count from 0 or from 1";
  for (const char* list : {"id,label\n0,1\n1,0\n", "id,label\n0,b\n1,a\n2,b\n"})
    EXPECT_EQ(with(0, "other_labels.csv", list), "0 1+1 1 3+1 ") << list;
  box.write("set/classes.txt", "a\nb\n");
  box.write("set/names.txt", "b\na\n");
  EXPECT_THAT(refusal(), HasSubstr("both name the classes"));
}

TEST_F(Downloads, AListMayBeInUtf16OfEitherOrder) {
  write_flat("set/images", 4);
  for (const bool is_big_endian : {false, true}) {
    std::string list;
    for (const char16_t unit :
         std::u16string(u"\uFEFFfile\tlabel\r\np0.jpg\t猫\r\np1.jpg\t🐕\r\np2.jpg\t猫\r\np3.jpg\t🐕\r\n"))
      list += raw(is_big_endian ? __builtin_bswap16(unit) : static_cast<uint16_t>(unit));
    box.write("set/labels.txt", list);
    EXPECT_EQ(found(), "猫 1+1 🐕 1+1 ");
  }
}

TEST_F(Downloads, CopiesStayOnOneSideAndAreCounted) {
  for (int i = 0; i < 64; ++i) box.write(fmt::format("set/{}/{}.ppm", i % 2, i), tinted_ppm(i % 2, i / 16));
  for (const uint64_t seed : {0, 1, 2}) {
    EXPECT_THAT(survey(open({.seed = seed, .use = DataSpec::Use::check})),
                AllOf(HasSubstr("48 training and 16 validation"), HasSubstr("duplicates: 56 images"),
                      HasSubstr("leaks: none")));
  }
  EXPECT_THAT(survey(open({.use = DataSpec::Use::check, .split_rules = SplitRules::first})),
              HasSubstr("leaks: 6 validation"));
}

TEST_F(Downloads, ASurveyShowsBalanceSizesAndLeaks) {
  write_classes(box, "set/train", {6, 1});
  box.write("set/train/dog/a.png", read_text(fixture("images/colour.png")));
  box.write("set/val/cat/b.bmp", read_text(fixture("images/colour.bmp")));
  box.write("set/val/dog/c.ppm", tinted_ppm(1, 0, 3, 5));
  const std::string text = survey(open({.use = DataSpec::Use::check}));
  EXPECT_THAT(text, ::testing::ContainsRegex("cat +6 +1 +75.0%"));
  EXPECT_THAT(text, HasSubstr("smallest 3x5, median 8x8, largest 32x16"));
  EXPECT_THAT(text, ::testing::ContainsRegex(
                        "leaks: 1 validation image [^\n]*\n[^\n]*val/cat/b.bmp = [^\n]*train/dog/a.png"));
  EXPECT_THAT(text, HasSubstr("conflicts: 1 duplicate"));
}

TEST_F(Downloads, TwelveBitsInSixteenKeepTheirContrast) {
  for (const char* name : {"train/a", "train/b", "val/a"})
    box.write(fmt::format("set/{}/x.png", name), read_text(fixture("images/twelve-bits.png")));
  const Data data = open();
  EXPECT_THAT(data.pixel_range, ElementsAre(981, 1319));
  std::vector<uint8_t> pixels(size_t{3} * 16 * 32);
  data.val->read(0, {{1, 16, 32, 3}}, pixels);
  EXPECT_EQ(std::pair(+pixels.front(), +pixels.back()),
            std::pair(14, 241));  // 255 x 19 / 338, and 255 x 319 / 338.
  EXPECT_TRUE(open({.split_rules = SplitRules::second}).pixel_range.empty());
  EXPECT_THAT(open({.tones = {.range = {0, 4095}}}).notices, Not(Contains(HasSubstr("--pixel-range"))));
  EXPECT_THAT(refusal({.tones = {.range = {9, 9}}}), HasSubstr("--pixel-range takes"));
}

}  // namespace
}  // namespace trainctl::testing
